// Runs the elementwise functions over tiles, one at a time or in chains.
#include "backends/cpu/simd/blocks.h"
#include "backends/cpu/simd/functions.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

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

template <Function F, int Carried, int Vectors, class T, class Access>
GPUOPS_INLINE void run_link(const Link& link, const Blocks& blocks, Access access,
                            Vector<T> (&carry)[Vectors]) {
  if constexpr (is_chainable(F) && Carried < arity(F)) {
    const auto source = [&](int index) { return blocks.in<T>(link.arguments[index]); };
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
GPUOPS_FLATTEN void run_links(const Link* links, int64_t length, const Blocks& blocks,
                              Access access, Lookahead& lookahead) {
  Vector<T> carry[Vectors] = {};
  for (const Link* link = links; link != links + length; ++link) {
    if (link->fetches) {
      lookahead.advance();
    }
    if (link->carried < 0) {
      const T* first = blocks.in<T>(link->arguments[0]);
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        carry[vector] = access.load(first + vector * kLanes<T>);
      }
    }
    const int code = 3 * static_cast<int>(link->function) + (link->carried < 0 ? 0 : link->carried);
    // The compiler turns these comparisons into a jump table.
    [&]<int... Code>(std::integer_sequence<int, Code...>) {
      static_cast<void>(((code == Code && (run_link<static_cast<Function>(Code / 3), Code % 3>(
                                               *link, blocks, access, carry),
                                           true)) ||
                         ...));
    }(std::make_integer_sequence<int, 3 * kFunctionCount>());
    if (link->result.data) {
      T* result = blocks.in<T>(link->result);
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
  Blocks blocks(kMany * kLanes<T>, columns);
  for (; blocks.start() + kMany * kLanes<T> <= count; blocks.advance()) {
    run_links<kMany, T>(links, length, blocks, Whole(), lookahead);
  }
  for (blocks.resize(kFew * kLanes<T>); blocks.start() + kFew * kLanes<T> <= count;
       blocks.advance()) {
    run_links<kFew, T>(links, length, blocks, Whole(), lookahead);
  }
  for (blocks.resize(kLanes<T>); blocks.start() < count; blocks.advance()) {
    run_links<1, T>(links, length, blocks, Part{smaller(kLanes<T>, count - blocks.start())},
                    lookahead);
  }
}

template <class T>
void add(Kernels& kernels, DType dtype) {
  const int lane = lane_index(dtype);
  for_each_constant<kFunctionCount>([&](auto index) {
    constexpr auto function = static_cast<Function>(index());
    if constexpr (std::is_integral_v<T> ? !needs_floats(function) : function != Function::Hash) {
      kernels.map[lane][index()] = map<function, T>;
    }
  });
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
