// Products of floats.
#include "backends/cpu/simd/product.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

struct Diagonal {
  template <class T>
  static GPUOPS_INLINE Vector<T> read(const T* a, int64_t column) {
    return load(a + column);
  }
};

template <class T, class Reader>
struct Floats : Reader {
  static constexpr int kRowsOfPanel = 6;
  static constexpr bool kHasShallowKernels =
      std::is_same_v<T, float> && std::is_same_v<Reader, Dense>;
  static GPUOPS_INLINE Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) {
    return xsimd::fma(a, b, sum);
  }

  template <int Vectors>
  struct Writer {
    explicit Writer(const Product<T>& product)
        : accumulate(product.accumulate), last{product.columns - (Vectors - 1) * kLanes<T>} {}

    GPUOPS_INLINE void write(T* row, const Vector<T> (&sums)[Vectors]) const {
      const auto write_one = [&](auto access, T* to, Vector<T> sum) {
        access.store(to, accumulate ? sum + access.load(to) : sum);
      };
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        if (vector + 1 < Vectors || last.count == kLanes<T>) {
          write_one(Whole(), row + vector * kLanes<T>, sums[vector]);
        } else {
          write_one(last, row + vector * kLanes<T>, sums[vector]);
        }
      }
    }

    bool accumulate;
    Part last;
  };
};

template <class T>
void add(FloatKernels<T>& kernels) {
  kernels.multiply = multiply<Floats<T, Dense>>;
  kernels.multiply_diagonal = multiply<Floats<T, Diagonal>>;
}

}  // namespace

void add_gemm(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
