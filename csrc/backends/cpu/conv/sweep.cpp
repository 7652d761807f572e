#include "backends/cpu/conv/sweep.h"

#include <numeric>
#include <utility>

namespace gpuops::cpu {
namespace {

// The inputs of a forward axis at first_input, first_input + stride, ..., as the outputs of a
// sweep over dy.
struct Phase {
  Sweep::Axis axis;
  int64_t first_input;
  int64_t first_tap;
};

// Those that some tap reaches. Taps that are `period` apart reach the same one.
std::vector<Phase> phases_of(const Sweep::Axis& forward, int64_t input_stride) {
  const int64_t common = std::gcd(forward.stride, forward.dilation);
  const int64_t period = forward.stride / common;
  std::vector<Phase> phases;
  // Going down through the taps goes up through dy.
  for (int64_t tap = forward.taps - 1; tap >= std::max<int64_t>(forward.taps - period, 0); --tap) {
    const int64_t reached = tap * forward.dilation - forward.before;
    const int64_t first = (reached % forward.stride + forward.stride) % forward.stride;
    if (first < forward.inputs) {
      const Sweep::Axis axis{.inputs = forward.outputs,
                             .outputs = ceil_div(forward.inputs - first, forward.stride),
                             .taps = tap / period + 1,
                             .dilation = tap >= period ? forward.dilation / common : 1,
                             .before = (reached - first) / forward.stride,
                             .output_stride = input_stride * forward.stride,
                             .tap_stride = -forward.tap_stride * period};
      phases.push_back({axis, first * input_stride, tap * forward.tap_stride});
    }
  }
  return phases;
}

}  // namespace

Dims Sweep::all(int64_t Axis::* member) const {
  return {axes[0].*member, axes[1].*member, axes[2].*member, axes[3].*member};
}

void Sweep::make_dense() {
  int64_t outputs = 1;
  int64_t taps = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    axis->output_stride = std::exchange(outputs, outputs * axis->outputs);
    axis->tap_stride = std::exchange(taps, taps * axis->taps);
  }
}

Sweep forward_sweep(const ops::Window& window, const Dims& x_shape, const Dims& y_shape) {
  Sweep sweep;
  sweep.axes[0].inputs = sweep.axes[0].outputs = x_shape[0];
  for (int axis = 0; axis < window.rank(); ++axis) {
    sweep.axes[Sweep::kAxes - window.rank() + axis] = {
        x_shape[2 + axis],
        y_shape[2 + axis],
        window.kernel[axis],
        window.stride[axis],
        window.kernel[axis] > 1 ? window.dilation[axis] : 1,
        window.before[axis]};
  }
  const bool is_pointwise = std::ranges::all_of(sweep.axes, [](const Sweep::Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.inputs == axis.outputs;
  });
  if (is_pointwise) {  // Then all pixels are one long row.
    const int64_t pixels = sweep.pixels();
    sweep.axes = {{{}, {}, {}, {pixels, pixels}}};
  }
  sweep.make_dense();
  return sweep;
}

std::vector<Sweep> data_gradient_sweeps(const Sweep& forward) {
  const Dims input_strides = row_major_strides(forward.all(&Sweep::Axis::inputs));
  std::array<std::vector<Phase>, Sweep::kAxes> phases;
  Dims counts;
  for (int axis = 0; axis < Sweep::kAxes; ++axis) {
    phases[axis] = phases_of(forward.axes[axis], input_strides[axis]);
    counts.push_back(std::ssize(phases[axis]));
  }
  std::vector<Sweep> sweeps;
  for_each_index(counts, [&](const Dims& index) {
    Sweep& sweep = sweeps.emplace_back();
    for (int axis = 0; axis < Sweep::kAxes; ++axis) {
      const Phase& phase = phases[axis][index[axis]];
      sweep.axes[axis] = phase.axis;
      sweep.first_output += phase.first_input;
      sweep.first_tap += phase.first_tap;
    }
  });
  return sweeps;
}

}  // namespace gpuops::cpu
