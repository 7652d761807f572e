// Functions of elements, with NumPy's broadcasting.
#pragma once

#include "ops/function.h"
#include "ops/types.h"

namespace gpuops::ops {

// The arguments have one type, apart from Where's condition, and broadcast to the result's shape.
struct Elementwise final : Op {
  explicit Elementwise(Function function) : function(function) {}
  std::string_view name() const override { return name_of(function); }
  std::optional<Arrays> lower(const Arrays& inputs) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;
  Dims result_order(std::span<const Layout> inputs, const Result& result) const override;

  Function function;
};

Array unary(Function function, Array x);
Array binary(Function function, Array a, Array b);
Array where(const Array& condition, Array a, Array b);

// Of integers. Dividing by 0 gives 0, as in NumPy.
Array floor_divide(Array a, Array b);

enum class Operand { Primary, Secondary };
// The gradient for one operand of a binary op, summed over the axes along which it was broadcast.
Array binary_grad(Operand operand, const std::string& op, Array a, Array b, Array dy);

// Shorthand for writing lowerings. A number takes the type of the array that it meets.
struct Term {
  Term(const Array& array) : array(array) {}
  Term(double number) : array(Array::literal(number, DType::Float64)) {}
  Term(int64_t number) : array(Array::literal(number, DType::Int64)) {}
  Term(int number) : Term(int64_t{number}) {}

  Array array;
};

inline Array operator+(Term a, Term b) {
  return binary(Function::Add, a.array, b.array);
}
inline Array operator-(Term a, Term b) {
  return binary(Function::Subtract, a.array, b.array);
}
inline Array operator*(Term a, Term b) {
  return binary(Function::Multiply, a.array, b.array);
}
inline Array operator/(Term a, Term b) {
  return binary(Function::Divide, a.array, b.array);
}
inline Array operator<(Term a, Term b) {
  return binary(Function::Less, a.array, b.array);
}
inline Array operator<=(Term a, Term b) {
  return binary(Function::LessEqual, a.array, b.array);
}
inline Array equal(Term a, Term b) {
  return binary(Function::Equal, a.array, b.array);
}
inline Array not_equal(Term a, Term b) {
  return binary(Function::NotEqual, a.array, b.array);
}
inline Array maximum(Term a, Term b) {
  return binary(Function::Maximum, a.array, b.array);
}
inline Array minimum(Term a, Term b) {
  return binary(Function::Minimum, a.array, b.array);
}
inline Array both(const Array& a, const Array& b) {
  return minimum(a, b);
}
inline Array either(const Array& a, const Array& b) {
  return maximum(a, b);
}
inline Array pick(const Array& condition, Term a, Term b) {
  return where(condition, a.array, b.array);
}
inline Array operator-(const Array& x) {
  return unary(Function::Negative, x);
}
inline Array exp(const Array& x) {
  return unary(Function::Exp, x);
}
inline Array log(const Array& x) {
  return unary(Function::Log, x);
}
inline Array sqrt(const Array& x) {
  return unary(Function::Sqrt, x);
}
inline Array sigmoid(const Array& x) {
  return unary(Function::Sigmoid, x);
}
inline Array tanh(const Array& x) {
  return unary(Function::Tanh, x);
}
inline Array is_nan(const Array& x) {
  return not_equal(x, x);
}

}  // namespace gpuops::ops
