// Copies between any two layouts.
#pragma once

#include <bit>

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/tiling.h"

namespace gpuops::cpu {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
  operator Matrix<const T>() const { return {data, row_stride, column_stride}; }
};

inline auto copy_kernel(const Kernels& kernels, int64_t element_bytes) {
  return kernels.copy[std::countr_zero(static_cast<uint64_t>(element_bytes))];
}

// On the calling thread.
template <class T>
void copy_matrix(const Kernels& kernels, std::type_identity_t<Matrix<const T>> from, Matrix<T> to,
                 int64_t rows, int64_t columns) {
  copy_kernel(kernels, sizeof(T))({from.data, from.row_stride, from.column_stride, to.data,
                                   to.row_stride, to.column_stride, rows, columns});
}

template <class T>
void zero_matrix(const Kernels& kernels, Matrix<T> to, int64_t rows, int64_t columns) {
  const T zero{};
  copy_matrix(kernels, {&zero, 0, 0}, to, rows, columns);
}

// Uses the thread pool when that pays.
class StridedCopy {
 public:
  StridedCopy(const Kernels& kernels, const Layout& from, const Layout& to);
  void run(const void* from, void* to) const;

 private:
  void (*kernel_)(const TileCopy&);
  int64_t element_bytes_;
  double work_;
  Tiling tiling_;
};

}  // namespace gpuops::cpu
