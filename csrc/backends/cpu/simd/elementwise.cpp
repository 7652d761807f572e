// The elementwise functions and the reductions.
#include <numbers>

#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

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

// Before AVX-512, xsimd multiplies 64-bit integers one by one, and only unsigned ones may wrap.
template <class T>
GPUOPS_INLINE Vector<T> product(Vector<T> a, Vector<T> b) {
  if constexpr (std::is_same_v<T, int64_t>) {
    return xsimd::bitwise_cast<T>(xsimd::bitwise_cast<uint64_t>(a) *
                                  xsimd::bitwise_cast<uint64_t>(b));
  } else {
    return a * b;
  }
}

// A negative exponent gives the whole part, as in PyTorch.
Integers power(Integers base, Integers exponent) {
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
  const auto at_most = [](V x, V limit) { return xsimd::select(limit < x, limit, x); };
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
  if constexpr (F == Equal) { return flag(a == b); }
  if constexpr (F == NotEqual) { return flag(a != b); }
  if constexpr (F == Less) { return flag(a < b); }
  if constexpr (F == LessEqual) { return flag(a <= b); }
  if constexpr (F == Where) { return xsimd::select(a == V(0), c, b); }
  if constexpr (F == Clip) { return at_most(xsimd::select(a < b, b, a), c); }
  if constexpr (F == Outside) { return flag((a < b) | (c < a)); }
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

// Where a block starts, by Reach.
struct Starts {
  template <class T>
  GPUOPS_INLINE T* in(Link::Array array) const {
    return static_cast<T*>(array.data) + by_reach[static_cast<int>(array.reach)];
  }

  int64_t by_reach[3];
};

template <Function F, int Carried, int Vectors, class T, class Access>
GPUOPS_INLINE void run_link(const Link& link, const Starts& start, Access access,
                            Vector<T> (&carry)[Vectors]) {
  if constexpr (is_chainable(F) && Carried < arity(F)) {
    const auto source = [&](int index) { return start.in<T>(link.arguments[index]); };
    const T* const sources[3] = {source(0), source(arity(F) > 1 ? 1 : 0), source(arity(F) - 1)};
    GPUOPS_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      const auto read = [&](int index) {
        // The carried argument has no memory, so an unused one must not be read from there.
        return index == Carried || index >= arity(F)
                   ? carry[vector]
                   : access.load(sources[index] + vector * kLanes<T>);
      };
      carry[vector] = evaluate<F>(read(0), read(1), read(2));
    }
  }
}

// Takes a few vectors through all links. One jump for each link is spread over all of them.
template <int Vectors, class T, class Access>
GPUOPS_FLATTEN void run_links(const Link* links, int64_t length, const Starts& start, Access access,
                              Lookahead& lookahead) {
  Vector<T> carry[Vectors] = {};
  for (const Link* link = links; link != links + length; ++link) {
    if (link->fetches) {
      lookahead.advance();
    }
    if (link->carried < 0) {
      const T* first = start.in<T>(link->arguments[0]);
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        carry[vector] = access.load(first + vector * kLanes<T>);
      }
    }
    const int code = 3 * static_cast<int>(link->function) + (link->carried < 0 ? 0 : link->carried);
    // The compiler turns these comparisons into a jump table.
    [&]<int... Code>(std::integer_sequence<int, Code...>) {
      static_cast<void>(((code == Code && (run_link<static_cast<Function>(Code / 3), Code % 3>(
                                               *link, start, access, carry),
                                           true)) ||
                         ...));
    }(std::make_integer_sequence<int, 3 * kFunctionCount>());
    if (link->result.data) {
      T* result = start.in<T>(link->result);
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        access.store(result + vector * kLanes<T>, carry[vector]);
      }
    }
  }
}

template <class T>
void chain(const Link* links, int64_t length, int64_t count, int64_t columns,
           Lookahead& lookahead) {
  constexpr int kMany = kRegisters / 2;
  constexpr int kFew = 4;
  static_assert(kMany * kLanes<T> <= kChainBlock);
  Starts starts{};
  int64_t& start = starts.by_reach[static_cast<int>(Reach::Tile)];
  int64_t& column = starts.by_reach[static_cast<int>(Reach::Row)];
  const auto run = [&](auto vectors, auto access) {
    const int64_t size = vectors() * kLanes<T>;
    for (const int64_t step = size % columns;
         start + size <= count || (vectors() == 1 && start < count); start += size) {
      run_links<vectors(), T>(links, length, starts, access(), lookahead);
      column += step - (column + step >= columns ? columns : 0);
    }
  };
  run(std::integral_constant<int, kMany>(), [] { return Whole(); });
  run(std::integral_constant<int, kFew>(), [] { return Whole(); });
  run(std::integral_constant<int, 1>(), [&] { return Part{smaller(kLanes<T>, count - start)}; });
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
    if constexpr (R == Reduction::Sum && std::is_integral_v<T>) {
      return static_cast<T>(xsimd::reduce_add(xsimd::bitwise_cast<uint64_t>(value)));
    } else if constexpr (R == Reduction::Sum) {
      return xsimd::reduce_add(value);
    }
    return xsimd::any(value != value) ? std::numeric_limits<T>::quiet_NaN()
                                      : xsimd::reduce_max(value);
  }

  // Four chains hide the latency of each step, and short ones keep rounding errors small.
  template <class Access>
  static GPUOPS_INLINE V strided(Access access, const T* source, int64_t count, int64_t stride) {
    constexpr int64_t kLongestChain = 32;
    V total = identity();
    while (count >= 4) {
      V chains[4] = {identity(), identity(), identity(), identity()};
      for (int64_t left = smaller(count / 4, kLongestChain); left > 0; --left, count -= 4) {
        GPUOPS_UNROLL
        for (int chain = 0; chain < 4; ++chain, source += stride) {
          chains[chain] = combine(chains[chain], access.load(source));
        }
      }
      total = combine(total, combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])));
    }
    for (; count > 0; --count, source += stride) {
      total = combine(total, access.load(source));
    }
    return total;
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
  kernels.chain[kLaneOf<float>] = chain<float>;
  kernels.chain[kLaneOf<double>] = chain<double>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
