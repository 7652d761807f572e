// Each elementwise Function, on vectors.
#pragma once

#include <numbers>

#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {

using Integers = Vector<int64_t>;
using Bits = Vector<uint64_t>;

// xsimd's overflows a little early.
template <class T>
GPUOPS_INLINE Vector<T> exponential(Vector<T> x) {
  const auto is_large = x > Vector<T>(80);
  return xsimd::exp(xsimd::select(is_large, x - T(1), x)) *
         xsimd::select(is_large, Vector<T>(std::numbers::e_v<T>), Vector<T>(1));
}

// xsimd's is wrong for subnormal doubles.
template <class T>
GPUOPS_INLINE Vector<T> logarithm(Vector<T> x) {
  const auto is_tiny = x < Vector<T>(std::numeric_limits<T>::min());
  return xsimd::log(xsimd::select(is_tiny, x * T(0x1p64), x)) -
         xsimd::select(is_tiny, Vector<T>(64 * std::numbers::ln2_v<T>), Vector<T>(0));
}

// For floats, a rational function fitted to a relative error of 4e-7. xsimd's takes an exponential.
template <class T>
GPUOPS_INLINE Vector<T> error_function(Vector<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    const Vector<T> square = x * x;
    const auto polynomial = [&](auto... coefficients) {
      Vector<T> sum(0);
      ((sum = xsimd::fma(sum, square, Vector<T>(coefficients))), ...);
      return sum;
    };
    const Vector<T> size = xsimd::abs(x) *
                           polynomial(2.05008769e-06f, 0.000284883194f, 0.0037656296f,
                                      0.0527487621f, 0.19040674f, 1.12837911f) /
                           polynomial(3.80917409e-05f, 0.00116253889f, 0.0149692418f, 0.114109226f,
                                      0.502076328f, 1.0f);
    // From 3.92 on, the nearest float is 1.
    const auto is_one = (square > Vector<T>(3.92f * 3.92f)) | (size > Vector<T>(1));
    return xsimd::copysign(xsimd::select(is_one, Vector<T>(1), size), x);
  } else {
    return xsimd::erf(x);
  }
}

// For whole exponents from 0 to 15, so that 5 ** 3 is 125 exactly.
template <class T>
Vector<T> small_power(Vector<T> base, Vector<T> exponent) {
  Vector<T> result(1);
  for (T bit = 8; bit >= 1; bit /= 2) {
    const auto is_set = exponent >= Vector<T>(bit);
    result = xsimd::select(is_set, result * result * base, result * result);
    exponent = xsimd::select(is_set, exponent - bit, exponent);
  }
  return result;
}

// exp(b log |a|), with the special cases of C's pow.
template <class T>
Vector<T> power(Vector<T> a, Vector<T> b) {
  using V = Vector<T>;
  const auto is_small = (xsimd::trunc(b) == b) & (b >= V(0)) & (b < V(16));
  const auto is_root = (b == V(0.5)) & (a > V(0));
  const V exact = xsimd::select(is_root, xsimd::sqrt(a), small_power(a, b));
  if (xsimd::all(is_small | is_root)) {
    return exact;
  }
  const V size = xsimd::abs(a);
  V result = exponential(b * xsimd::select(size == V(kInfinity<T>), size, logarithm(size)));
  const auto is_whole = xsimd::trunc(b) == b;
  const auto is_odd = is_whole & (xsimd::trunc(b * T(0.5)) != b * T(0.5));
  result = xsimd::select(size == V(1), xsimd::select(b == b, V(1), b), result);
  result = xsimd::select(is_odd, xsimd::copysign(result, a), result);
  const auto is_complex = (a < V(0)) & (a > V(-kInfinity<T>)) & ~is_whole;
  result = xsimd::select(is_complex, V(std::numeric_limits<T>::quiet_NaN()), result);
  return xsimd::select(is_small | is_root, exact, xsimd::select(a == V(1), a, result));
}

// A negative exponent gives the whole part, as in PyTorch.
inline Integers power(Integers base, Integers exponent) {
  const auto vanishes = (exponent < Integers(0)) & (xsimd::abs(base) != Integers(1));
  Integers result(1);
  Bits left = xsimd::bitwise_cast<uint64_t>(xsimd::abs(exponent));
  for (; xsimd::any(left != Bits(0)); left >>= 1, base = product(base, base)) {
    const Integers bit = xsimd::bitwise_cast<int64_t>(left & Bits(1));
    result = xsimd::select(bit == Integers(1), product(result, base), result);
  }
  return xsimd::select(vanishes, Integers(0), result);
}

// Unlike xsimd's, right for zeros and infinities.
template <class T>
Vector<T> arctan2(Vector<T> y, Vector<T> x) {
  using V = Vector<T>;
  constexpr T kPi = std::numbers::pi_v<T>;
  const V height = xsimd::abs(y);
  const V width = xsimd::abs(x);
  const V if_equal = xsimd::select(width == V(0), V(0), V(1));
  V angle = xsimd::atan(xsimd::select(height == width, if_equal, height / width));
  angle = xsimd::select(xsimd::copysign(V(1), x) < V(0), kPi - angle, angle);
  return xsimd::copysign(angle, y);
}

inline Integers hash(Integers key, Integers counter) {
  Bits z = xsimd::bitwise_cast<uint64_t>(key) +
           (xsimd::bitwise_cast<uint64_t>(counter) + Bits(1)) * Bits(0x9e3779b97f4a7c15);
  z = (z ^ (z >> 30)) * Bits(0xbf58476d1ce4e5b9);
  z = (z ^ (z >> 27)) * Bits(0x94d049bb133111eb);
  return xsimd::bitwise_cast<int64_t>(z ^ (z >> 31));
}

// NaN stays, and a bound that is NaN does nothing.
template <class T>
GPUOPS_INLINE Vector<T> clip(Vector<T> x, Vector<T> low, Vector<T> high) {
#if XSIMD_WITH_AVX512BW
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_maskz_min_ps(0xffff, high, _mm512_maskz_max_ps(0xffff, low, x));
  }
#elif XSIMD_WITH_AVX2
  if constexpr (std::is_same_v<T, float>) {
    return _mm256_min_ps(high, _mm256_max_ps(low, x));
  }
#endif
  x = xsimd::select(x < low, low, x);
  return xsimd::select(high < x, high, x);
}

template <Function F, class T>
GPUOPS_INLINE auto compare(Vector<T> a, Vector<T> b, Vector<T> c = {}) {
  using enum Function;
  // clang-format off
  if constexpr (F == Equal) { return a == b; }
  if constexpr (F == NotEqual) { return a != b; }
  if constexpr (F == Less) { return a < b; }
  if constexpr (F == LessEqual) { return a <= b; }
  if constexpr (F == Outside) { return (a < b) | (c < a); }
  // clang-format on
}

template <Function F, class T>
GPUOPS_INLINE Vector<T> evaluate(Vector<T> a, Vector<T> b = {}, Vector<T> c = {}) {
  using enum Function;
  using V = Vector<T>;
  // clang-format off
  if constexpr (F == Negative) { return -a; }
  if constexpr (F == Abs) { return xsimd::abs(a); }
  if constexpr (F == Relu) { return relu_grad(a, a); }
  if constexpr (F == Round) { return xsimd::nearbyint(a); }
  if constexpr (F == Exp) { return exponential(a); }
  if constexpr (F == Log) { return logarithm(a); }
  if constexpr (F == Sqrt) { return xsimd::sqrt(a); }
  if constexpr (F == Sigmoid) { return sigmoid(a); }
  if constexpr (F == Tanh) { return xsimd::tanh(a); }
  if constexpr (F == Erf) { return error_function(a); }
  if constexpr (F == Add) { return a + b; }
  if constexpr (F == Subtract) { return a - b; }
  if constexpr (F == Multiply) { return product(a, b); }
  if constexpr (F == Divide) { return a / b; }
  if constexpr (F == Power) { return power(a, b); }
  if constexpr (F == Maximum) { return maximum(a, b); }
  if constexpr (F == Minimum) { return minimum(a, b); }
  if constexpr (F == Arctan2) { return arctan2(a, b); }
  if constexpr (F == ReluGrad) { return relu_grad(a, b); }
  if constexpr (F == Hash) { return hash(a, b); }
  if constexpr (is_comparison(F)) { return xsimd::select(compare<F>(a, b, c), V(1), V(0)); }
  if constexpr (F == Where) { return xsimd::select(a == V(0), c, b); }
  if constexpr (F == Clip) { return clip(a, b, c); }
  // clang-format on
}

}  // namespace gpuops::cpu::GPUOPS_ISA
