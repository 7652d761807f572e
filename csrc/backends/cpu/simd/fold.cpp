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

template <int Rows, class T>
GPUOPS_INLINE void add_rows_to_moments(const T* tile, int64_t columns, T* sums) {
  for_each_vector<T>(columns, [&](int64_t column, auto access) {
    // Memory that comes later, in the order in which it lies.
    const uintptr_t ahead =
        reinterpret_cast<uintptr_t>(tile) + 1024 + Rows * (columns + column) * sizeof(T);
    GPUOPS_UNROLL
    for (size_t bytes = 0; bytes < Rows * sizeof(Vector<T>); bytes += 64) {
      prefetch<3>(ahead + bytes);
    }
    const Vector<T> center = access.load(sums + column);
    Vector<T> total = access.load(tile + column) - center;
    Vector<T> squares = total * total;
    GPUOPS_UNROLL
    for (int row = 1; row < Rows; ++row) {
      const Vector<T> distance = access.load(tile + row * columns + column) - center;
      total += distance;
      squares = xsimd::fma(distance, distance, squares);
    }
    T* const to = sums + columns + column;
    access.store(to, access.load(to) + total);
    access.store(to + columns, access.load(to + columns) + squares);
  });
}

template <class T>
void add_moments(const T* tile, int64_t rows, int64_t columns, T* sums) {
  for (; rows >= 4; rows -= 4, tile += 4 * columns) {
    add_rows_to_moments<4>(tile, columns, sums);
  }
  for (; rows > 0; --rows, tile += columns) {
    add_rows_to_moments<1>(tile, columns, sums);
  }
}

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
  kernels.float32.add_moments = add_moments<float>;
  kernels.float64.add_moments = add_moments<double>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
