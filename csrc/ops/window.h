// The sliding window that convolution and pooling share.
#pragma once

#include "core/op.h"
#include "ops/shape.h"

namespace gpuops::ops {

// As the user gave it: one amount for all axes, or one for each.
struct Padding {
  bool same = false;
  Dims before{0};
  Dims after{0};
};

// Each member has one entry for each spatial axis, and none is negative.
struct Window {
  Dims kernel;
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;

  // Checks the arguments. The window is not yet padded.
  static Window make(const Dims& kernel, const Dims& stride, const Dims& dilation);
  // `input` holds the spatial sizes, from which "same" padding follows.
  Window padded(const Padding& padding, const Dims& input) const;

  int rank() const { return kernel.size(); }
  int64_t reach(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  // The shape that `channels` windows over `input`, which is (N, C, spatial...), give.
  Dims output_shape(const Dims& input, int64_t channels) const;
  void describe(Description& description) const;

  // For lowerings: `x` with its padding, and the part of that which one tap of the kernel sees.
  Array pad(const Array& x, const Array& fill = {}) const;
  Region seen_by(const Dims& tap, const Dims& padded_shape, const Dims& output_shape) const;
  // Where the input lies in its padded copy.
  Region unpadded(const Dims& input_shape) const;

  bool operator==(const Window&) const = default;
};

// One entry for each of `rank` axes, from either that or a single entry.
Dims per_axis(const char* name, const Dims& values, int rank, int64_t lowest);

// An op on (N, C, spatial...) arrays, whose result is channels-last if its first input is.
struct WindowOp : Op {
  explicit WindowOp(const Window& window) : window(window) {}
  void describe(Description& description) const override { window.describe(description); }
  Dims result_order(std::span<const Layout> inputs, const Result& result) const override;

  Window window;
};

}  // namespace gpuops::ops
