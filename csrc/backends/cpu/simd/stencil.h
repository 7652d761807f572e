// The kernel behind every Stencil. It holds a run of outputs for one vector of channels in
// registers, so each input is loaded once for all the taps of its line.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace gpuops::cpu::GPUOPS_ISA {

// The outputs that are in registers at once, and the inputs that they read.
template <int Shape>
struct Run {
  static constexpr int kTaps = kStencilShapes[Shape].taps;
  static constexpr int kStride = kStencilShapes[Shape].stride;
  static constexpr int kOutputs = kStencilRun * kRegisters / 32;
  static constexpr int kInputs = (kOutputs - 1) * kStride + kTaps;

  template <class T>
  Run(const Stencil<T>& job, int64_t start)
      : start(start),
        outputs(smaller(kOutputs, job.outputs - start)),
        origin(start * kStride - job.before),
        inputs((outputs - 1) * kStride + kTaps),
        inside(bits_below(job.inputs - origin) & ~bits_below(-origin)) {}

  // The output that takes an input at a tap, or -1.
  static constexpr int output_of(int input, int tap) {
    const int output = (input - tap) / kStride;
    return input >= tap && (input - tap) % kStride == 0 && output < kOutputs ? output : -1;
  }

  int64_t bits_below(int64_t count) const {
    return count <= 0 ? 0 : (int64_t{1} << smaller(count, inputs)) - 1;
  }

  int64_t start;
  int64_t outputs;
  int64_t origin;  // The first input, which may lie in the padding.
  int64_t inputs;
  int64_t inside;  // A bit for each input that is no padding.
};

// Calls `visit(run, first channel, weights)` for each run and each vector of channels. The last
// vector overlaps the one before, so that all are whole.
template <int Shape, class T, class Visit>
GPUOPS_INLINE void for_each_run(const Stencil<T>& job, Visit visit) {
  for (int64_t start = 0; start < job.outputs; start += Run<Shape>::kOutputs) {
    const Run<Shape> run(job, start);
    T* w = job.w;
    for (int64_t channel = 0; channel < job.channels; channel += kLanes<T>, w += job.w_vector) {
      job.lookahead->advance();
      visit(run, smaller(channel, job.channels - kLanes<T>), w);
    }
  }
}

// A `Reader` gives the inputs of one line for one member of the groups. `Arithmetic` also says how
// they are multiplied and added, and how the sums are written.
template <class Arithmetic, int Shape, class T>
GPUOPS_FLATTEN void slide(const Stencil<T>& given) {
  using R = Run<Shape>;
  const Stencil<T> job = given;  // A copy, which the stores cannot be thought to change.
  for_each_run<Shape>(job, [&](const R& run, int64_t channel, const T* w) {
    const Vector<T> padding(job.padding);
    Vector<T> sums[R::kOutputs];
    GPUOPS_UNROLL
    for (int output = 0; output < R::kOutputs; ++output) {
      sums[output] = Vector<T>(0);
    }
    for (int64_t line = 0; line < job.lines; ++line) {
      for (int64_t member = 0; member < Arithmetic::members(job); ++member) {
        Vector<T> weights[R::kTaps];
        GPUOPS_UNROLL
        for (int tap = 0; tap < R::kTaps; ++tap) {
          weights[tap] = load(w + job.w_lines[line] + member * kLanes<T> + tap * job.w_tap);
        }
        const typename Arithmetic::Reader reader(job, line, member, channel);
        const int64_t inside = opaque(run.inside);
        int64_t offset = run.origin * job.channels;
        GPUOPS_UNROLL
        for (int input = 0; input < R::kInputs; ++input, offset = opaque(offset + job.channels)) {
          Vector<T> x = padding;
          if (inside >> input & 1) [[likely]] {
            x = reader.read(offset);
          } else if (std::is_floating_point_v<T> || input >= run.inputs) {
            continue;
          }
          GPUOPS_UNROLL
          for (int tap = 0; tap < R::kTaps; ++tap) {
            if (const int output = R::output_of(input, tap); output >= 0) {
              sums[output] = Arithmetic::multiply_add(x, weights[tap], sums[output]);
            }
          }
        }
      }
    }
    Arithmetic::write(job, job.y + run.start * job.y_step + channel, channel, sums, run.outputs);
  });
}

}  // namespace gpuops::cpu::GPUOPS_ISA
