// The loops of the formulas in phrases.h.
#include "backends/cpu/simd/blocks.h"
#include "backends/cpu/simd/functions.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

using phrases::Call;
using phrases::Size;

// Something for each sum.
template <class Each>
struct Pair {
  Each first{};
  Each second{};
};

// One vector of each array. The arguments with a bit in `Held` are in registers.
template <class T, int Held, class Access>
struct Place {
  template <int Index, Size S>
  GPUOPS_INLINE Vector<T> value_of(phrases::Argument<Index, S>) const {
    return Held >> Index & 1 ? held[Index] : access.load(arguments[Index] + index);
  }

  template <Function F, class... Terms>
  GPUOPS_INLINE Vector<T> value_of(Call<F, Terms...>) const {
    return evaluate<F>(value_of(Terms())...);
  }

  // The condition need not become a number first.
  template <Function F, class... Terms, class Then, class Else>
    requires(is_comparison(F))
  GPUOPS_INLINE Vector<T> value_of(Call<Function::Where, Call<F, Terms...>, Then, Else>) const {
    return xsimd::select(compare<F>(value_of(Terms())...), value_of(Then()), value_of(Else()));
  }

  template <class... Terms>
  GPUOPS_INLINE Pair<Vector<T>> value_of(phrases::Sums<Terms...>) const {
    return {value_of(Terms())...};
  }

  const T* const* arguments;
  const Vector<T>* held;
  int64_t index;
  Access access;
};

// A formula's arguments, at the start of a run of elements.
template <class Formula, class T, int Held>
struct Run {
  static constexpr int64_t kLine = 64 / sizeof(T);

  template <class Address>
  GPUOPS_INLINE Run(const PhraseArrays& arrays, Address address) {
    for_each_constant<phrases::kArguments>([&](auto index) {
      arguments[index()] = address(arrays.arguments[index()]);
      held[index()] = Vector<T>(Held >> index() & 1 ? *arguments[index()] : 0);
    });
  }

  // Calls `state = use(state, value, index, access)` for each vector. The state goes by value, so
  // that it stays in registers.
  template <class State, class Use>
  GPUOPS_INLINE State fold(int64_t begin, int64_t end, State state, Use use) const {
    constexpr int kLarge = arguments_of(Formula(), Size::Large);
    constexpr int64_t kAhead = 2048;
    for (; begin + kLine <= end; begin += kLine) {
      for_each_constant<phrases::kArguments>([&](auto index) {
        if constexpr (kLarge >> index() & 1) {
          prefetch<3>(reinterpret_cast<uintptr_t>(arguments[index()] + begin) + kAhead);
        }
      });
      GPUOPS_UNROLL
      for (int64_t index = 0; index < kLine; index += kLanes<T>) {
        state = use(state, at(begin + index, Whole()), begin + index, Whole());
      }
    }
    for (; begin < end; begin += kLanes<T>) {
      const Part part{smaller(kLanes<T>, end - begin)};
      state = use(state, at(begin, part), begin, part);
    }
    return state;
  }

  template <class Access>
  GPUOPS_INLINE auto at(int64_t index, Access access) const {
    return Place<T, Held, Access>{arguments, held, index, access}.value_of(Formula());
  }

  GPUOPS_INLINE void store(T* result, int64_t count) const {
    fold(0, count, result, [](T* to, Vector<T> value, int64_t index, auto access) {
      access.store(to + index, value);
      return to;
    });
  }

  const T* arguments[phrases::kArguments];
  Vector<T> held[phrases::kArguments];
};

template <class Formula, class T>
GPUOPS_FLATTEN void run_by_blocks(const PhraseArrays& given, int64_t rows, int64_t columns) {
  constexpr int kSums = phrases::kSums<Formula>;
  const PhraseArrays arrays = given;  // A copy, which the stores cannot be thought to change.
  for (Blocks blocks(kChainBlock, columns); blocks.start() < rows * columns; blocks.advance()) {
    const auto address = [&](TileArray array) { return blocks.in<T>(array); };
    const Run<Formula, T, arguments_of(Formula(), Size::Scalar)> run(arrays, address);
    const int64_t count = smaller(kChainBlock, rows * columns - blocks.start());
    const Pair<T*> results{address(arrays.results[0]), address(arrays.results[1])};
    if constexpr (kSums == 0) {
      run.store(results.first, count);
    } else {
      run.fold(0, count, results, [](Pair<T*> to, auto terms, int64_t index, auto access) {
        access.store(to.first + index, access.load(to.first + index) + terms.first);
        if constexpr (kSums == 2) {
          access.store(to.second + index, access.load(to.second + index) + terms.second);
        }
        return to;
      });
    }
  }
}

template <class Formula, class T>
GPUOPS_FLATTEN void run_by_rows(const PhraseArrays& given, int64_t rows, int64_t columns) {
  constexpr int kSums = phrases::kSums<Formula>;
  constexpr int64_t kLongestSum = 1024;  // In elements. Short chains keep rounding errors small.
  const PhraseArrays arrays = given;
  for (int64_t row = 0; row < rows; ++row) {
    const auto address = [&](TileArray array) {
      return static_cast<T*>(array.data) +
             row * (array.reach == Reach::Tile ? columns : array.reach == Reach::Column);
    };
    constexpr int kHeld =
        arguments_of(Formula(), Size::Scalar) | arguments_of(Formula(), Size::Small);
    const Run<Formula, T, kHeld> run(arrays, address);
    if constexpr (kSums == 0) {
      run.store(address(arrays.results[0]), columns);
    } else {
      // Two chains take turns, which hides the latency of an addition.
      using Chains = Pair<Vector<T>>;
      const auto add = [](Chains chains, Vector<T> term, auto access) {
        return Chains{chains.second, chains.first + or_else(access, term, Vector<T>(0))};
      };
      Chains totals;
      for (int64_t begin = 0; begin < columns; begin += kLongestSum) {
        const auto [first, second] =
            run.fold(begin, smaller(begin + kLongestSum, columns), Pair<Chains>(),
                     [=](Pair<Chains> sums, auto terms, int64_t, auto access) {
                       return Pair<Chains>{add(sums.first, terms.first, access),
                                           add(sums.second, terms.second, access)};
                     });
        totals.first += first.first + first.second;
        totals.second += second.first + second.second;
      }
      *address(arrays.results[0]) = xsimd::reduce_add(totals.first);
      if constexpr (kSums == 2) {
        *address(arrays.results[1]) = xsimd::reduce_add(totals.second);
      }
    }
  }
}

template <class T>
void add(FloatKernels<T>& kernels) {
  for_each_constant<phrases::kCount>([&](auto index) {
    using Formula = std::tuple_element_t<index(), phrases::All>;
    kernels.phrase[0][index()] = run_by_blocks<Formula, T>;
    kernels.phrase[1][index()] = run_by_rows<Formula, T>;
  });
}

}  // namespace

void add_phrases(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
