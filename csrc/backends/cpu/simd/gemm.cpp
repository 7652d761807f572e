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
  static GPUOPS_INLINE Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) {
    return xsimd::fma(a, b, sum);
  }

  struct Writer {
    explicit Writer(const Product<T>& product) : accumulate(product.accumulate) {}

    template <int Vectors>
    GPUOPS_INLINE void write(T* row, const Vector<T> (&sums)[Vectors], Part last) const {
      write_each<T>(sums, last, [&](auto access, int64_t column, Vector<T> sum) {
        access.store(row + column, accumulate ? sum + access.load(row + column) : sum);
      });
    }

    bool accumulate;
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
