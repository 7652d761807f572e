// DirectML's elementwise operators as they are, with broadcasting.
#pragma once

#include <array>
#include <tuple>

#include "backends/directml/graph/shape.h"

namespace gpuops::directml {

// The space that one elementwise operator runs over: the operands' joint shape in the memory order
// of the largest, without the axes along which all are broadcast.
class Space {
 public:
  explicit Space(std::span<const Value> operands);

  Value enter(const Value& operand) const;
  Layout output(DType dtype) const { return Layout::row_major({dtype, distinct_.select(order_)}); }
  Value leave(const Value& output) const;

 private:
  Dims shape_;
  Dims distinct_;
  Dims order_;
};

// `Descriptor` has the operands, then the output, then `fields`.
template <class Descriptor, size_t kCount, class... Fields>
Value map(DType result, const std::array<Value, kCount>& operands, Fields... fields) {
  const Space space(operands);
  Operator node(*operands[0].builder);
  std::array<const DML_TENSOR_DESC*, kCount> inputs;
  for (size_t index = 0; index < kCount; ++index) {
    inputs[index] = node.input(space.enter(operands[index]));
  }
  const bool is_unsigned = operands.back().is_unsigned && result == operands.back().dtype;
  const DML_TENSOR_DESC* output = node.output(space.output(result), is_unsigned);
  const auto describe = [&](auto... input) { return Descriptor{input..., output, fields...}; };
  return space.leave(node.add(std::apply(describe, inputs)));
}

// Of the operands' type.
template <class Descriptor, class... Others>
Value compute(const Value& first, const Others&... others) {
  return map<Descriptor>(first.dtype, std::array{first, others...});
}

// Of type bool.
template <class Descriptor, class... Others>
Value test(const Value& first, const Others&... others) {
  return map<Descriptor>(DType::Bool, std::array{first, others...});
}

inline Value pick(const Value& condition, const Value& chosen, const Value& otherwise) {
  return map<dml::If>(chosen.dtype, std::array{condition, chosen, otherwise});
}

inline Value equals(const Value& x, Number number) {
  return test<dml::Equals>(x, like(x, number));
}

inline Value is_below(const Value& x, Number number) {
  return test<dml::Less>(x, like(x, number));
}

}  // namespace gpuops::directml
