// Values that are made from nothing, or by moving the elements of others.
#pragma once

#include "backends/directml/graph/builder.h"
#include "ops/shape.h"

namespace gpuops::directml {

// A scalar.
Value constant(Builder& builder, Number number, DType dtype);
// A scalar of the same type.
Value like(const Value& other, Number number);
// 0, 1, 2, ... in row-major order.
Value iota(Builder& builder, const TensorType& type);

// Free, unless it is shifted or has negative strides.
Value view(const Value& x, const ViewOp::View& wanted);
Value slice(const Value& x, int axis, int64_t first, int64_t count);
Value reshape(const Value& x, const Dims& shape);
Value transpose(const Value& x, const Dims& axes);
Value broadcast(const Value& x, const Dims& shape);
Value as_unsigned(Value x, bool is_unsigned = true);

// A copy that is dense in this order.
Value copy(const Value& x, const Dims& order);
// Row-major, and copied only if need be.
Value packed(const Value& x);

// Zeros go around the region.
Value embed(const Value& x, const ops::Region& region, const Dims& shape);
Value concatenate(const Values& parts, int axis);

}  // namespace gpuops::directml
