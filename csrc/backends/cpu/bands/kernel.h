// Runs a Banded node. Each task takes a range of bands through all of its parts.
#pragma once

#include "backends/cpu/bands/layer.h"
#include "backends/cpu/bands/line_loop.h"

namespace gpuops::cpu {

template <class T>
struct BandKernel {
  // An image that the layers read: stored, or else computed.
  struct Input {
    Operand stored;
    std::optional<LineLoop> feed;
  };

  BandKernel(const Kernels& kernels, const ops::Conv& op)
      : kernels(kernels), bands(op, sizeof(T)) {}

  int64_t scratch_bytes() const;
  void run(const Frame& frame) const;

  const Kernels& kernels;
  Bands bands;
  Input x;
  Input y;  // That is dy.

  std::optional<BandLayer<T>> sweep;  // Forward, or the data gradient.
  Operand w;
  Operand bias;
  Operand result;  // Null if only the follower needs it.

  std::optional<BandLayer<T>> filter;
  Operand dw;

  std::optional<LineLoop> follower;
  Operand mean;  // These two, if ChannelMoments follows.
  Operand variance;
};

}  // namespace gpuops::cpu
