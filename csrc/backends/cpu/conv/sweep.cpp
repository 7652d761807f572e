#include "backends/cpu/conv/sweep.h"

#include <numeric>
#include <utility>

namespace gpuops::cpu {
namespace {

// Some of the outputs along one axis, with the taps that they use.
struct AxisPart {
  Sweep::Axis axis;
  int64_t first_output;
  int64_t first_tap;
};

// A phase is every stride-th input of a forward axis, as the outputs of a sweep over dy. These are
// the ones that some tap reaches. Taps that are `period` apart reach the same one.
std::vector<AxisPart> phases_of(const Sweep::Axis& forward, int64_t input_stride) {
  const int64_t common = std::gcd(forward.stride, forward.dilation);
  const int64_t period = forward.stride / common;
  std::vector<AxisPart> phases;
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

// Runs of outputs whose real taps are the same.
std::vector<AxisPart> unpadded_runs(const Sweep::Axis& whole) {
  constexpr size_t kMostRuns = 3;
  std::vector<AxisPart> runs;
  for (int64_t output = 0; output < whole.outputs; output += runs.back().axis.outputs) {
    const int64_t start = whole.input(output, 0);
    const int64_t first = ceil_div(std::max<int64_t>(-start, 0), whole.dilation);
    const int64_t end = std::min(ceil_div(whole.inputs - start, whole.dilation), whole.taps);
    if (end <= first || runs.size() == kMostRuns) {
      return {};
    }
    Sweep::Axis axis = whole;
    axis.taps = end - first;
    axis.before = -(start + first * whole.dilation);
    axis.outputs = axis.taps < whole.taps
                       ? 1
                       : std::min((whole.inputs - start - whole.window(1)) / whole.stride + 1,
                                  whole.outputs - output);
    runs.push_back({axis, output * whole.output_stride, first * whole.tap_stride});
  }
  return runs;
}

using AxisParts = std::array<std::vector<AxisPart>, Sweep::kAxes>;

// One sweep for each choice of a part along every axis.
std::vector<Sweep> combine(const AxisParts& parts, const Sweep& base) {
  Dims counts;
  for (const std::vector<AxisPart>& axis : parts) {
    counts.push_back(std::ssize(axis));
  }
  std::vector<Sweep> sweeps;
  for_each_index(counts, [&](const Dims& index) {
    Sweep& sweep = sweeps.emplace_back(base);
    for (int axis = 0; axis < Sweep::kAxes; ++axis) {
      const AxisPart& part = parts[axis][index[axis]];
      sweep.axes[axis] = part.axis;
      sweep.first_output += part.first_output;
      sweep.first_tap += part.first_tap;
    }
  });
  return sweeps;
}

}  // namespace

Dims Sweep::all(int64_t Axis::* member) const {
  return {axes[0].*member, axes[1].*member, axes[2].*member, axes[3].*member};
}

bool Sweep::is_pointwise() const {
  return std::ranges::all_of(axes, [](const Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.inputs == axis.outputs;
  });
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
  if (sweep.is_pointwise()) {  // Then all pixels are one long row.
    const int64_t pixels = sweep.pixels();
    sweep.axes = {{{}, {}, {}, {pixels, pixels}}};
  }
  sweep.make_dense();
  return sweep;
}

std::vector<Sweep> data_gradient_sweeps(const Sweep& forward) {
  const Dims input_strides = row_major_strides(forward.all(&Sweep::Axis::inputs));
  AxisParts phases;
  for (int axis = 0; axis < Sweep::kAxes; ++axis) {
    phases[axis] = phases_of(forward.axes[axis], input_strides[axis]);
  }
  return combine(phases, {});
}

std::vector<Sweep> unpadded_parts(const Sweep& sweep) {
  AxisParts runs;
  for (int axis = 0; axis < Sweep::kAxes; ++axis) {
    runs[axis] = unpadded_runs(sweep.axes[axis]);
  }
  return combine(runs, sweep);
}

}  // namespace gpuops::cpu
