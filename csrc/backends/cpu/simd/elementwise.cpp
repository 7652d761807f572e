// The elementwise functions and the reductions.
#include <numbers>

#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

using Integers = Vector<int64_t>;
using Bits = Vector<uint64_t>;

// xsimd computes exp(b log |a|); the special cases of C's pow are added here.
template <class T>
Vector<T> power(Vector<T> a, Vector<T> b) {
  using V = Vector<T>;
  const V size = xsimd::abs(a);
  const V logarithm = xsimd::select(size == V(kInfinity<T>), size, xsimd::log(size));
  V result = xsimd::exp(b * logarithm);
  const auto is_whole = xsimd::trunc(b) == b;
  const auto is_odd = is_whole & (xsimd::trunc(b * T(0.5)) != b * T(0.5));
  result = xsimd::select(size == V(1), xsimd::select(b == b, V(1), b), result);
  result = xsimd::select(is_odd, xsimd::copysign(result, a), result);
  const auto is_complex = (a < V(0)) & (a > V(-kInfinity<T>)) & ~is_whole;
  result = xsimd::select(is_complex, V(std::numeric_limits<T>::quiet_NaN()), result);
  return xsimd::select((b == V(0)) | (a == V(1)), V(1), result);
}

// A negative exponent gives the whole part, as in PyTorch.
Integers power(Integers base, Integers exponent) {
  const auto vanishes = (exponent < Integers(0)) & (xsimd::abs(base) != Integers(1));
  Integers result(1);
  Bits left = xsimd::bitwise_cast<uint64_t>(xsimd::abs(exponent));
  for (; xsimd::any(left != Bits(0)); left >>= 1, base *= base) {
    const Integers bit = xsimd::bitwise_cast<int64_t>(left & Bits(1));
    result = xsimd::select(bit == Integers(1), result * base, result);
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

Integers hash(Integers key, Integers counter) {
  Bits z = xsimd::bitwise_cast<uint64_t>(key) +
           (xsimd::bitwise_cast<uint64_t>(counter) + Bits(1)) * Bits(0x9e3779b97f4a7c15);
  z = (z ^ (z >> 30)) * Bits(0xbf58476d1ce4e5b9);
  z = (z ^ (z >> 27)) * Bits(0x94d049bb133111eb);
  return xsimd::bitwise_cast<int64_t>(z ^ (z >> 31));
}

template <Function F, class T>
GPUOPS_INLINE Vector<T> evaluate(Vector<T> a, Vector<T> b, Vector<T> c) {
  using enum Function;
  using V = Vector<T>;
  const auto flag = [](auto condition) { return xsimd::select(condition, V(1), V(0)); };
  // clang-format off
  if constexpr (F == Negative) { return -a; }
  if constexpr (F == Abs) { return xsimd::abs(a); }
  if constexpr (F == Relu) { return relu_grad(a, a); }
  if constexpr (F == Round) { return xsimd::nearbyint(a); }
  if constexpr (F == Exp) { return xsimd::exp(a); }
  if constexpr (F == Log) { return xsimd::log(a); }
  if constexpr (F == Sqrt) { return xsimd::sqrt(a); }
  if constexpr (F == Sigmoid) { return sigmoid(a); }
  if constexpr (F == Tanh) { return xsimd::tanh(a); }
  if constexpr (F == Erf) { return xsimd::erf(a); }
  if constexpr (F == Add) { return a + b; }
  if constexpr (F == Subtract) { return a - b; }
  if constexpr (F == Multiply) { return a * b; }
  if constexpr (F == Divide) { return a / b; }
  if constexpr (F == Power) { return power(a, b); }
  if constexpr (F == Maximum) { return maximum(a, b); }
  if constexpr (F == Minimum) { return minimum(a, b); }
  if constexpr (F == Arctan2) { return arctan2(a, b); }
  if constexpr (F == ReluGrad) { return relu_grad(a, b); }
  if constexpr (F == Hash) { return hash(a, b); }
  if constexpr (F == Equal) { return flag(a == b); }
  if constexpr (F == NotEqual) { return flag(a != b); }
  if constexpr (F == Less) { return flag(a < b); }
  if constexpr (F == LessEqual) { return flag(a <= b); }
  if constexpr (F == Where) { return xsimd::select(a == V(0), c, b); }
  // clang-format on
}

template <Function F, class T>
void map(const MapArgument* arguments, void* result, int64_t count) {
  const MapArgument a = arguments[0];
  const MapArgument b = arguments[arity(F) > 1 ? 1 : 0];
  const MapArgument c = arguments[arity(F) > 2 ? 2 : 0];
  for_each_vector<T>(count, [=](int64_t index, auto access) {
    const auto read = [&](MapArgument from) {
      return access.load(static_cast<const T*>(from.data) + (index & from.mask));
    };
    access.store(static_cast<T*>(result) + index, evaluate<F>(read(a), read(b), read(c)));
  });
}

template <Reduction R, class T>
struct Folder {
  using V = Vector<T>;

  static V identity() {
    if constexpr (R == Reduction::Sum) {
      return V(0);
    }
    return V(std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -kInfinity<T>);
  }

  static GPUOPS_INLINE V combine(V a, V b) { return R == Reduction::Sum ? a + b : maximum(a, b); }

  static GPUOPS_INLINE T across_lanes(V value) {
    if constexpr (R == Reduction::Sum) {
      return xsimd::reduce_add(value);
    }
    return xsimd::any(value != value) ? std::numeric_limits<T>::quiet_NaN()
                                      : xsimd::reduce_max(value);
  }

  // Four chains hide the latency of each step.
  template <class Access>
  static GPUOPS_INLINE V strided(Access access, const T* source, int64_t count, int64_t stride) {
    V chains[4] = {identity(), identity(), identity(), identity()};
    for (; count >= 4; count -= 4) {
      GPUOPS_UNROLL
      for (int chain = 0; chain < 4; ++chain, source += stride) {
        chains[chain] = combine(chains[chain], access.load(source));
      }
    }
    for (; count > 0; --count, source += stride) {
      chains[0] = combine(chains[0], access.load(source));
    }
    return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
  }

  static GPUOPS_INLINE void into_one(const T* source, int64_t count, T* total) {
    const Part tail{count % kLanes<T>};
    V value = strided(Whole(), source, count / kLanes<T>, kLanes<T>);
    if (tail.count > 0) {
      value = combine(value, or_else(tail, tail.load(source + count - tail.count), identity()));
    }
    *total = combine(V(*total), V(across_lanes(value))).first();
  }

  static void fold(const Fold& job) {
    const T* tile = static_cast<const T*>(job.tile);
    T* totals = static_cast<T*>(job.totals);
    const int64_t rows = job.over_rows == job.over_columns ? 1 : job.rows;
    const int64_t columns = job.rows * job.columns / rows;
    if (job.over_columns) {
      for (int64_t row = 0; row < rows; ++row) {
        into_one(tile + row * columns, columns, totals + row);
      }
      return;
    }
    for_each_vector<T>(columns, [&](int64_t index, auto access) {
      const V value =
          rows == 1 ? access.load(tile + index) : strided(access, tile + index, rows, columns);
      access.store(totals + index, combine(access.load(totals + index), value));
    });
  }
};

template <class T>
void add(Kernels& kernels, DType dtype) {
  const int lane = lane_index(dtype);
  for_each_constant<kFunctionCount>([&](auto index) {
    constexpr auto function = static_cast<Function>(index());
    if constexpr (std::is_integral_v<T> ? !needs_floats(function) : function != Function::Hash) {
      kernels.map[lane][index()] = map<function, T>;
    }
  });
  kernels.fold[lane][static_cast<int>(Reduction::Sum)] = Folder<Reduction::Sum, T>::fold;
  kernels.fold[lane][static_cast<int>(Reduction::Max)] = Folder<Reduction::Max, T>::fold;
}

}  // namespace

void add_elementwise(Kernels& kernels) {
  add<float>(kernels, DType::Float32);
  add<double>(kernels, DType::Float64);
  add<int64_t>(kernels, DType::Int64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
