// Stencils of floats, and their weight gradients.
#include "backends/cpu/simd/stencil.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

template <class T, bool Grouped>
struct Floats {
  static GPUOPS_INLINE int64_t members(const Stencil<T>& job) { return Grouped ? job.group : 1; }

  // Gives each lane that member of its own group.
  class Reader {
   public:
    GPUOPS_INLINE Reader(const Stencil<T>& job, int64_t line, int64_t member, int64_t channel)
        : x_(job.x[line] + (Grouped ? (channel & -job.group) + (member & -kLanes<T>) : channel)),
          lanes_((load(kLaneNumbers<Index>) & Vector<Index>(static_cast<Index>(-job.group))) +
                 Vector<Index>(static_cast<Index>(member & (kLanes<T> - 1)))) {}

    GPUOPS_INLINE Vector<T> read(int64_t offset) const {
      return Grouped ? xsimd::swizzle(load(x_ + offset), lanes_) : load(x_ + offset);
    }

   private:
    using Index = xsimd::as_unsigned_integer_t<T>;

    const T* x_;
    Vector<Index> lanes_;
  };

  static GPUOPS_INLINE Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) {
    return xsimd::fma(a, b, sum);
  }

  template <int Outputs>
  static GPUOPS_INLINE void write(const Stencil<T>& job, T* y, int64_t channel,
                                  const Vector<T> (&sums)[Outputs], int64_t count) {
    const Vector<T> bias = job.bias ? load(job.bias + channel) : Vector<T>(0);
    int64_t offset = 0;
    GPUOPS_UNROLL
    for (int output = 0; output < Outputs; ++output) {
      if (output < count) [[likely]] {
        store(y + offset, sums[output] + bias);
      }
      offset = opaque(offset + job.y_step);
    }
  }
};

// Here the run of dy stays in registers, and the weights are the sums.
template <class Arithmetic, int Shape, class T>
GPUOPS_FLATTEN void add_gradient(const Stencil<T>& given) {
  using R = Run<Shape>;
  const Stencil<T> job = given;
  for_each_run<Shape>(job, [&](const R& run, int64_t channel, T* dw) {
    Vector<T> dy[R::kOutputs];
    int64_t pixel = run.start * job.y_step + channel;
    GPUOPS_UNROLL
    for (int output = 0; output < R::kOutputs; ++output) {
      dy[output] = output < run.outputs ? load(job.y + pixel) : Vector<T>(0);
      pixel = opaque(pixel + job.y_step);
    }
    for (int64_t line = 0; line < job.lines; ++line) {
      for (int64_t member = 0; member < Arithmetic::members(job); ++member) {
        // Few taps need a second sum each, to hide the latency of a multiply-add.
        constexpr int kChains = R::kTaps <= 3 ? 2 : 1;
        Vector<T> sums[R::kTaps][kChains] = {};
        const typename Arithmetic::Reader reader(job, line, member, channel);
        const int64_t inside = opaque(run.inside);
        int64_t offset = run.origin * job.channels;
        GPUOPS_UNROLL
        for (int input = 0; input < R::kInputs; ++input, offset = opaque(offset + job.channels)) {
          if (inside >> input & 1) [[likely]] {
            const Vector<T> x = reader.read(offset);
            GPUOPS_UNROLL
            for (int tap = 0; tap < R::kTaps; ++tap) {
              if (const int output = R::output_of(input, tap); output >= 0) {
                Vector<T>& sum = sums[tap][output % kChains];
                sum = xsimd::fma(x, dy[output], sum);
              }
            }
          }
        }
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

template <class T>
void add(FloatKernels<T>& kernels) {
  for_each_constant<kStencilShapeCount>([&](auto shape) {
    for_each_constant<kStencilShapes[shape()].takes_groups() ? 2 : 1>([&](auto grouped) {
      using Arithmetic = Floats<T, grouped() == 1>;
      kernels.slide[grouped()][shape()] = slide<Arithmetic, shape()>;
      kernels.slide_gradient[grouped()][shape()] = add_gradient<Arithmetic, shape()>;
    });
  });
}

}  // namespace

void add_stencil(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
