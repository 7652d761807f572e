// The convolution algorithms, where each applies, and what each is estimated to cost.
#pragma once

#include "backends/cpu/conv/channels.h"
#include "backends/cpu/conv/tiles.h"
#include "ops/conv.h"

namespace gpuops::cpu {

// One direction of a convolution, as sweeps.
struct ConvProblem {
  explicit ConvProblem(const ops::Conv& op);

  bool is_depthwise() const { return groups > 1 && depth == 1 && columns == 1; }
  // A data gradient may have more, which no tap reaches.
  int64_t pixels_written() const;

  template <class T>
  Weights<T> weights(const T* data, const Layout& w) const {
    return {data, w.shape[0] / groups * w.strides[0], w.strides[is_data ? 1 : 0],
            w.strides[is_data ? 0 : 1], w.strides.back()};
  }
  // All that packed weights depend on. Winograd's hold only the taps of one sweep.
  Description format(const Kernels& kernels, std::string_view packing,
                     const Sweep& sweep = {}) const;

  bool is_data;
  bool is_filter;
  Sweep forward;
  std::vector<Sweep> sweeps;
  int64_t groups;
  int64_t depth;    // Source channels in a group.
  int64_t columns;  // Result channels in a group.
  // In a 1x1 weight gradient x and dy are alike, so the wider of them is taken as dy.
  bool is_swapped;
};

struct ConvAlgorithm {
  enum class Kind { ImplicitGemm, Depthwise, Sliding, Winograd, PixelBlocks };

  std::string name;
  Kind kind;
  double cost;  // In vector multiply-adds.
  WinogradVariant variant{};
};

// Cheapest first.
std::vector<ConvAlgorithm> conv_candidates(const ConvProblem& problem, int64_t lanes);

}  // namespace gpuops::cpu
