// Softmax, layer norm and argmax, which make all their passes over one row while it is in cache.
#include <array>
#include <bit>
#include <cmath>

#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

template <class T>
using Two = std::array<Vector<T>, 2>;

// The sums of what `terms(index, access)` gives. Short chains overlap, and round little.
template <class T, class Terms>
GPUOPS_INLINE std::array<T, 2> sum_along(int64_t columns, Terms terms) {
  constexpr int64_t kChain = 16 * kLanes<T>;
  Two<T> totals{T(0), T(0)};
  for (int64_t start = 0; start < columns; start += kChain) {
    Two<T> sums{T(0), T(0)};
    for_each_vector<T>(smaller(kChain, columns - start), [&](int64_t index, auto access) {
      const Two<T> values = terms(start + index, access);
      sums = {sums[0] + or_else(access, values[0], Vector<T>(0)),
              sums[1] + or_else(access, values[1], Vector<T>(0))};
    });
    totals = {totals[0] + sums[0], totals[1] + sums[1]};
  }
  return {xsimd::reduce_add(totals[0]), xsimd::reduce_add(totals[1])};
}

template <class T, class Value>
GPUOPS_INLINE void write_along(T* row, int64_t columns, Value value) {
  for_each_vector<T>(columns, [&](int64_t index, auto access) {
    access.store(row + index, value(index, access));
  });
}

// Each pass goes over a few short rows in turn, since one alone would leave the processor waiting
// for its sums. `passes(each)` calls `each(pass)`, which calls `pass(place among those rows, row)`.
constexpr int kMostTogether = 8;

template <class T, class Passes>
GPUOPS_INLINE void in_passes(const Rows<T>& job, Passes passes) {
  const int64_t together = job.columns <= 256 ? kMostTogether : 1;
  for (int64_t first = 0; first < job.rows; first += together) {
    const int64_t count = smaller(together, job.rows - first);
    passes([&](auto pass) {
      for (int64_t own = 0; own < count; ++own) {
        pass(own, first + own);
      }
    });
  }
}

// A NaN need not be the largest, since it spoils the sum anyway.
template <class T, bool IsLog>
GPUOPS_FLATTEN void softmax(const Rows<T>& given) {
  const Rows<T> job = given;  // A copy, which the stores cannot be thought to change.
  in_passes(job, [&](auto each) {
    T largest[kMostTogether];
    T total[kMostTogether];
    each([&](int64_t own, int64_t row) {
      Vector<T> most(-kInfinity<T>);
      for_each_vector<T>(job.columns, [&](int64_t index, auto access) {
        most =
            xsimd::max(most, or_else(access, access.load(job.x + row * job.columns + index), most));
      });
      largest[own] = xsimd::reduce_max(most);
    });
    each([&](int64_t own, int64_t row) {
      const int64_t start = row * job.columns;
      const T shift = largest[own];
      total[own] = sum_along<T>(job.columns, [&](int64_t index, auto access) {
        const Vector<T> weight = xsimd::exp(access.load(job.x + start + index) - shift);
        if constexpr (!IsLog) {
          access.store(job.result + start + index, weight);
        }
        return Two<T>{weight, T(0)};
      })[0];
    });
    each([&](int64_t own, int64_t row) {
      const int64_t start = row * job.columns;
      const T shift = largest[own];
      const T factor = IsLog ? std::log(total[own]) : 1 / total[own];
      write_along(job.result + start, job.columns, [&](int64_t index, auto access) {
        return IsLog ? access.load(job.x + start + index) - shift - factor
                     : access.load(job.result + start + index) * factor;
      });
    });
  });
}

template <class T, bool IsLog>
GPUOPS_FLATTEN void softmax_grad(const Rows<T>& given) {
  const Rows<T> job = given;
  in_passes(job, [&](auto each) {
    T totals[kMostTogether];
    each([&](int64_t own, int64_t row) {
      const int64_t start = row * job.columns;
      totals[own] = sum_along<T>(job.columns, [&](int64_t index, auto access) {
        const Vector<T> dy = access.load(job.dy + start + index);
        return Two<T>{IsLog ? dy : dy * access.load(job.x + start + index), T(0)};
      })[0];
    });
    each([&](int64_t own, int64_t row) {
      const int64_t start = row * job.columns;
      const T total = totals[own];
      write_along(job.result + start, job.columns, [&](int64_t index, auto access) {
        const Vector<T> y = access.load(job.x + start + index);
        const Vector<T> dy = access.load(job.dy + start + index);
        return IsLog ? dy - xsimd::exp(y) * total : y * (dy - total);
      });
    });
  });
}

// The formulas of these two are those of ops/norm.cpp.
template <class T>
GPUOPS_FLATTEN void layer_norm(const Rows<T>& given) {
  const Rows<T> job = given;
  const auto count = static_cast<T>(job.columns);
  in_passes(job, [&](auto each) {
    each([&](int64_t, int64_t row) {
      const T* x = job.x + row * job.columns;
      job.mean[row] = sum_along<T>(job.columns,
                                   [&](int64_t index, auto access) {
                                     return Two<T>{access.load(x + index), T(0)};
                                   })[0] /
                      count;
    });
    each([&](int64_t, int64_t row) {
      const T* x = job.x + row * job.columns;
      const T estimate = job.mean[row];
      const auto [total, squares] = sum_along<T>(job.columns, [&](int64_t index, auto access) {
        const Vector<T> centered = access.load(x + index) - estimate;
        return Two<T>{centered, centered * centered};
      });
      const T error = total / count;
      const T variance = squares / count - error * error;
      job.mean[row] = estimate + error;
      job.variance[row] = variance < 0 ? 0 : variance;
    });
    each([&](int64_t, int64_t row) {
      const T* x = job.x + row * job.columns;
      const T mean = job.mean[row];
      const T inverse = 1 / std::sqrt(job.variance[row] + job.eps);
      write_along(job.result + row * job.columns, job.columns, [&](int64_t index, auto access) {
        return xsimd::fma((access.load(x + index) - mean) * inverse, access.load(job.scale + index),
                          access.load(job.bias + index));
      });
    });
  });
}

template <class T>
GPUOPS_FLATTEN void layer_norm_grad(const Rows<T>& given) {
  const Rows<T> job = given;
  const auto count = static_cast<T>(job.columns);
  in_passes(job, [&](auto each) {
    std::array<T, 2> sums[kMostTogether];
    each([&](int64_t own, int64_t row) {
      const int64_t start = row * job.columns;
      const T mean = job.mean[row];
      sums[own] = sum_along<T>(job.columns, [&](int64_t index, auto access) {
        const Vector<T> weighted =
            access.load(job.dy + start + index) * access.load(job.scale + index);
        return Two<T>{weighted, weighted * (access.load(job.x + start + index) - mean)};
      });
    });
    each([&](int64_t own, int64_t row) {
      const int64_t start = row * job.columns;
      const T mean = job.mean[row];
      const T inverse = 1 / std::sqrt(job.variance[row] + job.eps);
      const T offset = sums[own][0] / count;
      const T slope = sums[own][1] * inverse / count;
      write_along(job.result + start, job.columns, [&](int64_t index, auto access) {
        const Vector<T> dy = access.load(job.dy + start + index);
        const Vector<T> standard = (access.load(job.x + start + index) - mean) * inverse;
        T* const sum = job.parameter_sums + index;
        access.store(sum, xsimd::fma(dy, standard, access.load(sum)));
        access.store(sum + job.columns, dy + access.load(sum + job.columns));
        return (dy * access.load(job.scale + index) - offset - standard * slope) * inverse;
      });
    });
  });
}

template <class T>
GPUOPS_FLATTEN void argmax(const Rows<T>& given) {
  const Rows<T> job = given;
  in_passes(job, [&](auto each) {
    T largest[kMostTogether];
    each([&](int64_t own, int64_t row) {
      Vector<T> most(-kInfinity<T>);
      auto has_nan = most != most;
      for_each_vector<T>(job.columns, [&](int64_t index, auto access) {
        const Vector<T> x = access.load(job.x + row * job.columns + index);
        most = xsimd::max(most, or_else(access, x, most));
        has_nan = has_nan | (x != x);
      });
      largest[own] =
          xsimd::any(has_nan) ? std::numeric_limits<T>::quiet_NaN() : xsimd::reduce_max(most);
    });
    // Lanes past the end come after one that matches.
    each([&](int64_t own, int64_t row) {
      uint64_t matches = 0;
      int64_t start = -kLanes<T>;
      while (matches == 0 && (start += kLanes<T>) < job.columns) {
        const Vector<T> x =
            Part{smaller(kLanes<T>, job.columns - start)}.load(job.x + row * job.columns + start);
        matches = ((x == Vector<T>(largest[own])) | (x != x)).mask();
      }
      job.positions[row] = start + std::countr_zero(matches);
    });
  });
}

template <class T>
void add(FloatKernels<T>& kernels) {
  kernels.rows = {{softmax<T, false>, softmax<T, true>},
                  {softmax_grad<T, false>, softmax_grad<T, true>},
                  layer_norm<T>,
                  layer_norm_grad<T>,
                  argmax<T>};
}

}  // namespace

void add_rows(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
