// Vector functions that several kernels share.
#pragma once

#include <limits>

#include "backends/cpu/simd/vector.h"

namespace gpuops::cpu::GPUOPS_ISA {

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

// NaN wins, whichever side it is on.
template <class T>
GPUOPS_INLINE Vector<T> maximum(Vector<T> a, Vector<T> b) {
  return xsimd::select((a > b) | (a != a), a, b);
}

template <class T>
GPUOPS_INLINE Vector<T> minimum(Vector<T> a, Vector<T> b) {
  return xsimd::select((a < b) | (a != a), a, b);
}

// Where xsimd multiplies integers one by one, only unsigned ones may wrap.
template <class T>
GPUOPS_INLINE Vector<T> product(Vector<T> a, Vector<T> b) {
  if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    return xsimd::bitwise_cast<T>(xsimd::bitwise_cast<Unsigned>(a) *
                                  xsimd::bitwise_cast<Unsigned>(b));
  } else {
    return a * b;
  }
}

template <class T>
GPUOPS_INLINE Vector<T> relu_grad(Vector<T> x, Vector<T> dy) {
  return xsimd::select(x <= Vector<T>(0), Vector<T>(0), dy);
}

template <class T>
GPUOPS_INLINE Vector<T> sigmoid(Vector<T> x) {
  return T(1) / (T(1) + xsimd::exp(-x));
}

}  // namespace gpuops::cpu::GPUOPS_ISA
