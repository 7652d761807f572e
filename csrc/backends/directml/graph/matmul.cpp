#include "backends/directml/graph/nodes.h"
#include "backends/directml/graph/shape.h"

namespace gpuops::directml {
namespace {

// Before DirectML 1.13, GEMM has a fault with tensors that have padding.
Value without_gaps(const Value& x) {
  Layout distinct = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    distinct.shape[axis] = x.strides[axis] == 0 ? 1 : x.shape[axis];
  }
  const bool has_gaps = round_up(distinct.bytes(), 4) < x.source.bytes;
  return has_gaps ? broadcast(copy(x.as(distinct), x.order()), x.shape) : x;
}

// An operand with the two leading axes that GEMM takes, and with contiguous rows if a transposition
// gives it those.
struct Matrices {
  explicit Matrices(const Value& x) {
    const int leading = x.rank() - 2;
    const Dims batch = leading <= 2 ? join(Dims::filled(2 - leading, 1), x.shape.first(leading))
                                    : Dims{1, x.shape.first(leading).product()};
    value = reshape(without_gaps(x), join(batch, x.shape.from(leading)));
    if (value.strides[2] == 1 && value.strides[3] > 1) {
      value = transpose(value, {0, 1, 3, 2});
      transform = DML_MATRIX_TRANSFORM_TRANSPOSE;
    }
  }

  Value value;
  DML_MATRIX_TRANSFORM transform = DML_MATRIX_TRANSFORM_NONE;
};

}  // namespace

Value matmul(const Value& a, const Value& b) {
  const Dims shape = a.shape.with(a.rank() - 1, b.shape.back());
  const Matrices left(a);
  const Matrices right(b);
  const TensorType type{a.dtype, join(left.value.shape.first(2), shape.from(a.rank() - 2))};
  Operator node(*a.builder);
  const Value product = node.add(dml::Gemm{.ATensor = node.input(left.value),
                                           .BTensor = node.weight(right.value),
                                           .CTensor = node.input(std::nullopt),
                                           .OutputTensor = node.output(type),
                                           .TransA = left.transform,
                                           .TransB = right.transform,
                                           .Alpha = 1,
                                           .Beta = 0});
  return reshape(product, shape);
}

}  // namespace gpuops::directml
