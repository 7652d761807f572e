// The reductions.
#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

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
  kernels.fold[lane][static_cast<int>(Reduction::Sum)] = Folder<Reduction::Sum, T>::fold;
  kernels.fold[lane][static_cast<int>(Reduction::Max)] = Folder<Reduction::Max, T>::fold;
}

}  // namespace

void add_fold(Kernels& kernels) {
  add<float>(kernels, DType::Float32);
  add<double>(kernels, DType::Float64);
  add<int64_t>(kernels, DType::Int64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
