// Stencils of floats, and their weight gradients. A run of outputs for one vector of channels stays
// in registers, so each input is loaded once for all the taps of its line.
#include "backends/cpu/simd/vector.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

// The outputs that are in registers at once, and the inputs that they read.
template <int Shape, int Outputs = kStencilRun * kRegisters / 32>
struct Run {
  static constexpr int kTaps = kStencilShapes[Shape].taps;
  static constexpr int kStride = kStencilShapes[Shape].stride;
  static constexpr int kOutputs = Outputs;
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

// Calls `visit(run, first channel, weights)` for each run and each vector of channels.
template <class R, class T, class Visit>
GPUOPS_INLINE void for_each_run(const Stencil<T>& job, Visit visit) {
  for (int64_t start = 0; start < job.outputs; start += R::kOutputs) {
    const R run(job, start);
    for (int64_t vector = 0; vector * kLanes<T> < job.channels; ++vector) {
      job.lookahead->advance();
      visit(run, stencil_channel(vector, kLanes<T>, job.channels), job.w + vector * job.w_vector);
    }
  }
}

// Gives each lane one member of its own group. `lanes` says where that is within a vector.
template <Grouping G, class T, class Index>
GPUOPS_INLINE Vector<T> read_member(const T* x, Vector<Index> lanes) {
#if XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512BW
  if constexpr (G == Grouping::Narrow && std::is_same_v<T, float>) {
    return _mm256_permutevar8x32_ps(load(x), lanes);  // Where xsimd takes four instructions.
  }
#endif
  if constexpr (G == Grouping::Narrow) {
    return xsimd::swizzle(load(x), lanes);
  }
  return G == Grouping::Wide ? Vector<T>(*x) : load(x);
}

// Calls `visit(x, output, tap)` for each product of a run with one line and one member.
template <Grouping G, class R, class T, class Visit>
GPUOPS_INLINE void for_each_product(const Stencil<T>& job, const R& run, int64_t channel,
                                    int64_t line, int64_t member, Visit visit) {
  using Index = xsimd::as_unsigned_integer_t<T>;
  const Vector<Index> lanes =
      (load(kLaneNumbers<Index>) & Vector<Index>(static_cast<Index>(-job.group))) +
      Vector<Index>(static_cast<Index>(member));
  const T* const inputs =
      job.x[line] + (G == Grouping::Wide ? (channel & -job.group) + member : channel);
  const int64_t inside = opaque(run.inside);
  int64_t offset = run.origin * job.channels;
  GPUOPS_UNROLL
  for (int input = 0; input < R::kInputs; ++input, offset = opaque(offset + job.channels)) {
    if (inside >> input & 1) [[likely]] {
      const Vector<T> x = read_member<G>(inputs + offset, lanes);
      GPUOPS_UNROLL
      for (int tap = 0; tap < R::kTaps; ++tap) {
        if (const int output = R::output_of(input, tap); output >= 0) {
          visit(x, output, tap);
        }
      }
    }
  }
}

template <Grouping G, int Shape, class T>
GPUOPS_FLATTEN void slide(const Stencil<T>& given) {
  using R = Run<Shape>;
  const Stencil<T> job = given;  // A copy, which the stores cannot be thought to change.
  for_each_run<R>(job, [&](const R& run, int64_t channel, const T* w) {
    Vector<T> sums[R::kOutputs];
    GPUOPS_UNROLL
    for (int output = 0; output < R::kOutputs; ++output) {
      sums[output] = job.bias ? load(job.bias + channel) : Vector<T>(0);
    }
    for (int64_t line = 0; line < job.lines; ++line) {
      for (int64_t member = 0; member < (G == Grouping::None ? 1 : job.group); ++member) {
        Vector<T> weights[R::kTaps];
        GPUOPS_UNROLL
        for (int tap = 0; tap < R::kTaps; ++tap) {
          weights[tap] = load(w + job.w_lines[line] + member * kLanes<T> + tap * job.w_tap);
        }
        for_each_product<G>(job, run, channel, line, member, [&](Vector<T> x, int output, int tap) {
          sums[output] = xsimd::fma(x, weights[tap], sums[output]);
        });
      }
    }
    int64_t pixel = run.start * job.y_step + channel;
    GPUOPS_UNROLL
    for (int output = 0; output < R::kOutputs; ++output, pixel = opaque(pixel + job.y_step)) {
      if (output < run.outputs) [[likely]] {
        store(job.y + pixel, sums[output]);
      }
    }
  });
}

// Here the run of dy stays in registers, and the weights are the sums.
template <Grouping G, int Shape, class T>
GPUOPS_FLATTEN void add_gradient(const Stencil<T>& given) {
  using R = Run<Shape>;
  const Stencil<T> job = given;
  for_each_run<R>(job, [&](const R& run, int64_t channel, T* dw) {
    Vector<T> dy[R::kOutputs];
    int64_t pixel = run.start * job.y_step + channel;
    GPUOPS_UNROLL
    for (int output = 0; output < R::kOutputs; ++output) {
      dy[output] = output < run.outputs ? load(job.y + pixel) : Vector<T>(0);
      pixel = opaque(pixel + job.y_step);
    }
    for (int64_t line = 0; line < job.lines; ++line) {
      for (int64_t member = 0; member < (G == Grouping::None ? 1 : job.group); ++member) {
        // Few taps need a second sum each, to hide the latency of a multiply-add.
        constexpr int kChains = R::kTaps <= 3 ? 2 : 1;
        Vector<T> sums[R::kTaps][kChains] = {};
        for_each_product<G>(job, run, channel, line, member, [&](Vector<T> x, int output, int tap) {
          if (output < run.outputs) [[likely]] {  // Else an infinite x would give NaN.
            Vector<T>& sum = sums[tap][output % kChains];
            sum = xsimd::fma(x, dy[output], sum);
          }
        });
        GPUOPS_UNROLL
        for (int tap = 0; tap < R::kTaps; ++tap) {
          T* total = dw + job.w_lines[line] + member * kLanes<T> + tap * job.w_tap;
          store(total, load(total) +
                           (kChains == 1 ? sums[tap][0] : sums[tap][0] + sums[tap][kChains - 1]));
        }
      }
    }
  });
}

// A depthwise 3x3 kernel fits in registers whole, so the three lines are taken together.
constexpr int kSquareShape = 2;
using SquareRun = Run<kSquareShape, kStencilRun>;
static_assert(SquareRun::kTaps == 3 && SquareRun::kStride == 1);

// Calls `visit(input, whether it is no padding, read)` for each input of a run. `read` takes a
// line.
template <class T, class Visit>
GPUOPS_INLINE void for_each_column(const Stencil<T>& job, const SquareRun& run, int64_t channel,
                                   Visit visit) {
  const T* const lines[] = {job.x[0], job.x[1], job.x[2]};
  const int64_t inside = opaque(run.inside);
  int64_t offset = run.origin * job.channels + channel;
  GPUOPS_UNROLL
  for (int input = 0; input < SquareRun::kInputs; ++input, offset = opaque(offset + job.channels)) {
    const auto read = [&](int line) { return load(lines[line] + offset); };
    if (inside >> input & 1) [[likely]] {
      visit(input, true, read);
    } else if (input < run.inputs) {
      visit(input, false, read);
    } else {
      return;
    }
  }
}

template <class T>
GPUOPS_FLATTEN void slide_square(const Stencil<T>& given) {
  if (given.lines != 3) {
    return slide<Grouping::None, kSquareShape>(given);
  }
  const Stencil<T> job = given;
  for_each_run<SquareRun>(job, [&](const SquareRun& run, int64_t channel, const T* w) {
    Vector<T> weights[3][3];
    GPUOPS_UNROLL
    for (int index = 0; index < 9; ++index) {
      weights[index / 3][index % 3] = load(w + job.w_lines[index / 3] + index % 3 * job.w_tap);
    }
    const Vector<T> bias = job.bias ? load(job.bias + channel) : Vector<T>(0);
    Vector<T> sums[3];  // By output, modulo 3.
    T* y = job.y + run.start * job.y_step + channel;
    for_each_column(job, run, channel, [&](int input, bool is_real, auto read) {
      sums[input % 3] = bias;
      GPUOPS_UNROLL
      for (int line = 0; line < 3; ++line) {
        GPUOPS_UNROLL
        for (int tap = 0; tap < 3; ++tap) {
          if (const int output = SquareRun::output_of(input, tap); is_real && output >= 0) {
            sums[output % 3] = xsimd::fma(read(line), weights[line][tap], sums[output % 3]);
          }
        }
      }
      if (input >= 2) {
        store(y, sums[(input - 2) % 3]);
        y = opaque(y + job.y_step);
      }
    });
  });
}

template <class T>
GPUOPS_FLATTEN void add_square_gradient(const Stencil<T>& given) {
  if (given.lines != 3) {
    return add_gradient<Grouping::None, kSquareShape>(given);
  }
  const Stencil<T> job = given;
  for_each_run<SquareRun>(job, [&](const SquareRun& run, int64_t channel, T* dw) {
    Vector<T> sums[3][3] = {};
    Vector<T> dy[3];  // By output, modulo 3.
    const T* y = job.y + run.start * job.y_step + channel;
    for_each_column(job, run, channel, [&](int input, bool is_real, auto read) {
      dy[input % 3] = input < run.outputs ? load(y) : Vector<T>(0);
      y = opaque(y + job.y_step);
      if (!is_real) {
        return;
      }
      const Vector<T> x[] = {read(0), read(1), read(2)};
      GPUOPS_UNROLL
      for (int tap = 0; tap < 3; ++tap) {
        if (const int output = SquareRun::output_of(input, tap);
            output >= 0 && output < run.outputs) [[likely]] {
          GPUOPS_UNROLL
          for (int line = 0; line < 3; ++line) {
            sums[line][tap] = xsimd::fma(x[line], dy[output % 3], sums[line][tap]);
          }
        }
      }
    });
    GPUOPS_UNROLL
    for (int index = 0; index < 9; ++index) {
      T* total = dw + job.w_lines[index / 3] + index % 3 * job.w_tap;
      store(total, load(total) + sums[index / 3][index % 3]);
    }
  });
}

template <class T>
void add(FloatKernels<T>& kernels) {
  for_each_constant<kStencilShapeCount>([&](auto shape) {
    for_each_constant<kStencilShapes[shape()].takes_groups() ? 3 : 1>([&](auto grouping) {
      kernels.slide[grouping()][shape()] = slide<Grouping{grouping()}, shape()>;
      kernels.slide_gradient[grouping()][shape()] = add_gradient<Grouping{grouping()}, shape()>;
    });
  });
  kernels.slide[static_cast<int>(Grouping::None)][kSquareShape] = slide_square<T>;
  kernels.slide_gradient[static_cast<int>(Grouping::None)][kSquareShape] = add_square_gradient<T>;
}

}  // namespace

void add_stencil(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
