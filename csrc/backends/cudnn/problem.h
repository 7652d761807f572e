// A convolution as cuDNN takes it.
#pragma once

#include <functional>

#include "backends/cudnn/descriptors.h"
#include "ops/conv.h"

namespace gpuops::cudnn {

// What follows the convolution in the same kernel. It reads a third array.
enum class Epilogue { None, Bias, BiasRelu, ReluGrad };

// The arrays are dense and have two or three spatial axes, and the padding is the same at both
// ends.
struct ConvProblem {
  // `conv` has such padding. With int8 the result is int32.
  ConvProblem(const ops::Conv& conv, DType dtype, bool is_channels_last,
              Epilogue epilogue = Epilogue::None);

  // The arrays that are read and the one that is written, in the order of ops::Conv.
  const Layout& first() const { return direction == AlgorithmKind::ConvBackwardData ? y : x; }
  const Layout& second() const { return direction == AlgorithmKind::ConvBackwardFilter ? y : w; }
  const Layout& result() const;
  // The epilogue's array.
  Layout third() const;

  // The memory order of an array of the op, which may have one spatial axis.
  Dims order(int rank) const { return is_channels_last ? channels_last(rank) : Dims::range(rank); }
  std::string key() const;

  AlgorithmKind direction;
  bool is_channels_last;
  Epilogue epilogue;
  Layout x;
  Layout w;
  Layout y;
  Dims stride;
  Dims dilation;
  Dims padding;
  int64_t groups;
};

// Where the arrays of one call are.
struct ConvArrays {
  void* first;
  void* second;
  void* third;
  void* result;
  void* workspace;
};

// One way to compute a problem.
struct ConvKernel {
  std::string description;
  int64_t workspace_bytes;
  std::function<void(const ConvArrays&)> run;
};

}  // namespace gpuops::cudnn
