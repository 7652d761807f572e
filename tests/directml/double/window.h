#pragma once

#include "tensor.h"

// The sliding window of a convolution or a pool.
struct Window {
  template <class Descriptor>
  Window(const Descriptor& op, const Sizes& kernel)
      : kernel(kernel),
        strides(list(op.Strides, op.DimensionCount)),
        dilations(list(op.Dilations, op.DimensionCount)),
        start(list(op.StartPadding, op.DimensionCount)),
        end(list(op.EndPadding, op.DimensionCount)) {
    rule(op.DimensionCount == kernel.size() && (kernel.size() == 2 || kernel.size() == 3),
         "a window has one entry for each of 2 or 3 spatial dimensions");
    rule(product(strides) > 0 && product(dilations) > 0, "strides and dilations must not be 0");
    if (is_planted("swapped-padding")) {
      std::swap(start, end);
    }
  }

  int64_t reach(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

  // The sizes of the output of a forward pass over `input`, which is (N, C, spatial...).
  Sizes output_sizes(const Sizes& input, int64_t channels) const {
    rule(input.size() == kernel.size() + 2, "the input must have the window's spatial dimensions");
    Sizes sizes{input[0], channels};
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      const int64_t padded = input[2 + axis] + start[axis] + end[axis];
      rule(padded >= reach(axis), "a window must fit in the padded input");
      sizes.push_back((padded - reach(axis)) / strides[axis] + 1);
    }
    return sizes;
  }

  // Calls `function(window, tap, cell)`, each numbered in row-major order, wherever a tap of a
  // window falls on a cell of the image. Both tensors are (N, C, spatial...).
  template <class Function>
  void for_each_tap(const Sizes& windows, const Sizes& image, Function&& function, size_t axis = 0,
                    int64_t window = 0, int64_t tap = 0, int64_t cell = 0) const {
    if (axis == kernel.size()) {
      return function(window, tap, cell);
    }
    for (int64_t position = 0; position < windows[2 + axis]; ++position) {
      for (int64_t step = 0; step < kernel[axis]; ++step) {
        const int64_t at = position * strides[axis] + step * dilations[axis] - start[axis];
        if (at >= 0 && at < image[2 + axis]) {
          for_each_tap(windows, image, function, axis + 1, window * windows[2 + axis] + position,
                       tap * kernel[axis] + step, cell * image[2 + axis] + at);
        }
      }
    }
  }

  Sizes kernel;
  Sizes strides;
  Sizes dilations;
  Sizes start;
  Sizes end;
};

inline Sizes spatial(const Sizes& sizes) {
  rule(sizes.size() > 2, "an image must have spatial dimensions");
  return {sizes.begin() + 2, sizes.end()};
}
