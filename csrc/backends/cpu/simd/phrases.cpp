// The loops of the formulas in phrases.h.
#include "backends/cpu/simd/blocks.h"
#include "backends/cpu/simd/functions.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

using phrases::Call;
using phrases::Size;

// One vector of each array.
template <class T, class Access>
struct Place {
  template <int Index, Size S>
  GPUOPS_INLINE Vector<T> value_of(phrases::Argument<Index, S>) const {
    return S == Size::Scalar ? scalars[Index] : access.load(arguments[Index] + index);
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

  template <class Formula>
  GPUOPS_INLINE void compute(Formula formula) const {
    access.store(results[0] + index, value_of(formula));
  }

  template <class First, class Second>
  GPUOPS_INLINE void compute(phrases::Sums<First, Second>) const {
    const Vector<T> first = access.load(results[0] + index) + value_of(First());
    const Vector<T> second = access.load(results[1] + index) + value_of(Second());
    access.store(results[0] + index, first);
    access.store(results[1] + index, second);
  }

  const T* const* arguments;
  const Vector<T>* scalars;
  T* const* results;
  int64_t index;
  Access access;
};

// A bit for each argument of that size that a formula has.
template <int Index, Size S>
constexpr int arguments_of(phrases::Argument<Index, S>, Size size) {
  return (S == size) << Index;
}

template <Function F, class... Terms>
constexpr int arguments_of(Call<F, Terms...>, Size size) {
  return (arguments_of(Terms(), size) | ...);
}

template <class... Terms>
constexpr int arguments_of(phrases::Sums<Terms...>, Size size) {
  return (arguments_of(Terms(), size) | ...);
}

template <class Formula, class T>
GPUOPS_FLATTEN void run_phrase(const PhraseArrays& arrays, int64_t count, int64_t columns) {
  constexpr int kLarge = arguments_of(Formula(), Size::Large);
  constexpr int kScalar = arguments_of(Formula(), Size::Scalar);
  constexpr int64_t kLine = 64 / sizeof(T);
  constexpr int64_t kAhead = 2048;
  Vector<T> scalars[phrases::kArguments] = {};
  for_each_constant<phrases::kArguments>([&](auto index) {
    if constexpr (kScalar >> index() & 1) {
      scalars[index()] = Vector<T>(*static_cast<const T*>(arrays.arguments[index()].data));
    }
  });
  for (Blocks blocks(kChainBlock, columns); blocks.start() < count; blocks.advance()) {
    const T* arguments[phrases::kArguments];
    for_each_constant<phrases::kArguments>(
        [&](auto index) { arguments[index()] = blocks.in<T>(arrays.arguments[index()]); });
    T* const results[] = {blocks.in<T>(arrays.results[0]), blocks.in<T>(arrays.results[1])};
    const auto compute = [&](int64_t index, auto access) {
      Place<T, decltype(access)>{arguments, scalars, results, index, access}.compute(Formula());
    };
    const int64_t size = smaller(kChainBlock, count - blocks.start());
    int64_t line = 0;
    for (; line + kLine <= size; line += kLine) {
      for_each_constant<phrases::kArguments>([&](auto index) {
        if constexpr (kLarge >> index() & 1) {
          prefetch<3>(reinterpret_cast<uintptr_t>(arguments[index()] + line) + kAhead);
        }
      });
      for_each_constant<kLine / kLanes<T>>(
          [&](auto vector) { compute(line + vector() * kLanes<T>, Whole()); });
    }
    for (; line < size; line += kLanes<T>) {
      compute(line, Part{smaller(kLanes<T>, size - line)});
    }
  }
}

}  // namespace

void add_phrases(Kernels& kernels) {
  for_each_constant<phrases::kCount>([&](auto index) {
    using Formula = std::tuple_element_t<index(), phrases::All>;
    kernels.phrase[kLaneOf<float>][index()] = run_phrase<Formula, float>;
    kernels.phrase[kLaneOf<double>][index()] = run_phrase<Formula, double>;
  });
}

}  // namespace gpuops::cpu::GPUOPS_ISA
