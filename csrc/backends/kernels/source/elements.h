// Element types and the elementwise functions, as csrc/core/element.h and csrc/ops/function.h
// define them. Arithmetic is on float, double and Long; `widen` and `narrow` lead there and back.

struct Boolean {
  unsigned char byte;
};
struct Float16 {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

template <class T>
FUNCTION T widen(T x) {
  return x;
}
FUNCTION Long widen(Boolean x) {
  return x.byte != 0;
}
FUNCTION Long widen(unsigned char x) {
  return x;
}
FUNCTION Long widen(signed char x) {
  return x;
}
FUNCTION Long widen(int x) {
  return x;
}
FUNCTION float widen(Float16 x) {
  return widen_half(x.bits);
}
FUNCTION float widen(BFloat16 x) {
  return float_from_bits(unsigned(x.bits) << 16);
}

// A float that does not fit saturates, and NaN becomes 0.
template <class T>
FUNCTION Long whole_part(T x, Long highest) {
  const T limit = T(highest / 2 + 1) * 2;
  return is_nan(x) ? 0 : x >= limit ? highest : x < -limit ? -highest - 1 : Long(x);
}
FUNCTION Long whole_part(Long x, Long) {
  return x;
}

// The second argument is there for its type.
template <class T, class Real>
FUNCTION Real narrow(T x, Real) {
  return Real(x);
}
template <class T>
FUNCTION Boolean narrow(T x, Boolean) {
  return {(unsigned char)(x != 0)};
}
template <class T>
FUNCTION unsigned char narrow(T x, unsigned char) {
  return (unsigned char)whole_part(x, 0x7fffffff);
}
template <class T>
FUNCTION signed char narrow(T x, signed char) {
  return (signed char)whole_part(x, 0x7fffffff);
}
template <class T>
FUNCTION int narrow(T x, int) {
  return int(whole_part(x, 0x7fffffff));
}
template <class T>
FUNCTION Long narrow(T x, Long) {
  return whole_part(x, 0x7fffffffffffffff);
}
template <class T>
FUNCTION Float16 narrow(T x, Float16) {
  return {narrow_half(float(x))};
}
template <class T>
FUNCTION BFloat16 narrow(T x, BFloat16) {
  const unsigned word = bits_from_float(float(x));
  return {(unsigned short)((is_nan(x) ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16)};
}

template <class To, class T>
FUNCTION To convert(T x) {
  return narrow(x, To());
}

// clang-format off
template <class T> FUNCTION T of_negative(T x) { return -x; }
template <class T> FUNCTION T of_abs(T x) { return fabs(x); }
template <class T> FUNCTION T of_relu(T x) { return x <= 0 ? T(0) : x; }
template <class T> FUNCTION T of_round(T x) { return rint(x); }
template <class T> FUNCTION T of_exp(T x) { return exp(x); }
template <class T> FUNCTION T of_log(T x) { return log(x); }
template <class T> FUNCTION T of_sqrt(T x) { return sqrt(x); }
template <class T> FUNCTION T of_tanh(T x) { return tanh(x); }
template <class T> FUNCTION T of_erf(T x) { return erf(x); }
template <class T> FUNCTION T of_add(T a, T b) { return Sum::of(a, b); }
template <class T> FUNCTION T of_subtract(T a, T b) { return a - b; }
template <class T> FUNCTION T of_multiply(T a, T b) { return a * b; }
template <class T> FUNCTION T of_divide(T a, T b) { return a / b; }
template <class T> FUNCTION T of_maximum(T a, T b) { return maximum(a, b); }
template <class T> FUNCTION T of_minimum(T a, T b) { return minimum(a, b); }
template <class T> FUNCTION T of_arctan2(T y, T x) { return atan2(y, x); }
template <class T> FUNCTION T of_relu_grad(T x, T dy) { return x <= 0 ? T(0) : dy; }
template <class T> FUNCTION Long of_equal(T a, T b) { return a == b; }
template <class T> FUNCTION Long of_not_equal(T a, T b) { return a != b; }
template <class T> FUNCTION Long of_less(T a, T b) { return a < b; }
template <class T> FUNCTION Long of_less_equal(T a, T b) { return a <= b; }
template <class T> FUNCTION T of_where(Long condition, T a, T b) { return condition ? a : b; }

// Integers wrap.
FUNCTION Long of_negative(Long x) { return Long(0 - ULong(x)); }
FUNCTION Long of_abs(Long x) { return x < 0 ? of_negative(x) : x; }
FUNCTION Long of_subtract(Long a, Long b) { return Long(ULong(a) - ULong(b)); }
FUNCTION Long of_multiply(Long a, Long b) { return Long(ULong(a) * ULong(b)); }
// clang-format on

template <class T>
FUNCTION T of_sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}

template <class T>
FUNCTION T whole_power(T base, ULong exponent) {
  T result = 1;
  for (; exponent > 0; exponent /= 2, base = of_multiply(base, base)) {
    result = exponent % 2 ? of_multiply(result, base) : result;
  }
  return result;
}

// A GPU's own `pow` does not make 5 ** 3 exactly 125.
template <class T>
FUNCTION T of_power(T a, T b) {
  return b >= 0 && b < 16 && b == rint(b) ? whole_power(a, ULong(b)) : pow(a, b);
}

// A negative exponent gives the whole part.
FUNCTION Long of_power(Long a, Long b) {
  return b < 0 && of_abs(a) != 1 ? 0 : whole_power(a, ULong(of_abs(b)));
}

FUNCTION Long of_hash(Long key, Long counter) {
  ULong z = ULong(key) + (ULong(counter) + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return Long(z ^ (z >> 31));
}
