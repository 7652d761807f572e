#include "backends/cpu/conv/sweep.h"

#include <numeric>

namespace gpuops::cpu {
namespace {

struct Phase {
  Sweep::Axis axis;
  int64_t first_tap = 0;
};

// The inputs of `forward` at phase, phase + stride, ..., as the outputs of a sweep over dy.
Phase phase_of(const Sweep::Axis& forward, int64_t phase, int64_t input_stride) {
  Phase result{{.inputs = forward.outputs,
                .outputs = ceil_div(forward.inputs - phase, forward.stride),
                .taps = 0,
                .output_stride = input_stride * forward.stride}};
  const int64_t common = std::gcd(forward.stride, forward.dilation);
  // Going down through the taps goes up through dy.
  for (int64_t tap = forward.taps - 1; tap >= 0; --tap) {
    const int64_t position = phase + forward.before - tap * forward.dilation;
    if (position % forward.stride == 0 && result.axis.taps++ == 0) {
      result.first_tap = tap * forward.tap_stride;
      result.axis.before = -position / forward.stride;
      result.axis.dilation = forward.dilation / common;
      result.axis.tap_stride = -forward.tap_stride * (forward.stride / common);
    }
  }
  return result;
}

}  // namespace

Dims Sweep::all(int64_t Axis::* member) const {
  return {axes[0].*member, axes[1].*member, axes[2].*member, axes[3].*member};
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
  int64_t outputs = 1;
  int64_t taps = 1;
  for (auto axis = sweep.axes.rbegin(); axis != sweep.axes.rend(); ++axis) {
    axis->output_stride = outputs;
    axis->tap_stride = taps;
    outputs *= axis->outputs;
    taps *= axis->taps;
  }
  return sweep;
}

std::vector<Sweep> data_gradient_sweeps(const Sweep& forward) {
  const Dims input_strides =
      Layout::row_major({DType::Bool, forward.all(&Sweep::Axis::inputs)}).strides;
  Dims phases;
  for (const Sweep::Axis& axis : forward.axes) {
    phases.push_back(std::min(axis.stride, axis.inputs));
  }
  std::vector<Sweep> sweeps;
  for_each_index(phases, [&](const Dims& phase) {
    Sweep& sweep = sweeps.emplace_back();
    sweep.first_output = dot(phase, input_strides);
    for (int axis = 0; axis < Sweep::kAxes; ++axis) {
      const Phase part = phase_of(forward.axes[axis], phase[axis], input_strides[axis]);
      sweep.axes[axis] = part.axis;
      sweep.first_tap += part.first_tap;
    }
  });
  return sweeps;
}

}  // namespace gpuops::cpu
