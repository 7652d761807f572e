// The geometry that all convolution kernels share, whatever the number of dimensions.
//
// A sweep slides a kernel over a channels-last source. A forward convolution is one sweep. A data
// gradient is one sweep over dy for each phase of the stride, with the taps that reach that phase.
#pragma once

#include <array>
#include <vector>

#include "ops/window.h"

namespace gpuops::cpu {

struct Sweep {
  // Output o and tap t read the source at o * stride + t * dilation - before.
  struct Axis {
    int64_t inputs = 1;
    int64_t outputs = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t before = 0;         // Negative skips the start of the source.
    int64_t output_stride = 0;  // In pixels of the result.
    int64_t tap_stride = 0;     // In taps of the weights. Negative mirrors them.

    int64_t input(int64_t output, int64_t tap) const {
      return output * stride + tap * dilation - before;
    }
    int64_t window(int64_t count) const { return (count - 1) * stride + (taps - 1) * dilation + 1; }
    bool is_padded() const { return before > 0 || window(outputs) - before > inputs; }
  };

  static constexpr int kAxes = 4;  // Batch, depth, height, width.
  static constexpr int kHeight = 2;
  static constexpr int kWidth = 3;

  // One member of every axis.
  Dims all(int64_t Axis::* member) const;
  int64_t pixels() const { return all(&Axis::outputs).product(); }
  int64_t taps() const { return all(&Axis::taps).product(); }

  bool is_pointwise() const;
  // Sets the strides of the outputs and of the taps to row-major ones.
  void make_dense();

  std::array<Axis, kAxes> axes;
  int64_t first_output = 0;
  int64_t first_tap = 0;
};

// The shapes are (N, C, spatial...).
Sweep forward_sweep(const ops::Window& window, const Dims& x_shape, const Dims& y_shape);
// The sweep's interior and its borders, each with only the taps that fall inside the source, so
// that none needs padding. Nothing if some output has no such tap, or if there would be many parts.
std::vector<Sweep> unpadded_parts(const Sweep& sweep);

// Pixels that no tap reaches are in none of these.
std::vector<Sweep> data_gradient_sweeps(const Sweep& forward);

}  // namespace gpuops::cpu
