// Our ops in terms of DirectML's operators.
//
// Microsoft leaves much open: what max does with NaN, what a cast does out of range, what atan2
// gives at the origin. Nothing here relies on any of it.
#pragma once

#include "backends/directml/graph/builder.h"
#include "ops/function.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/rnn.h"

namespace gpuops::directml {

Value elementwise(Function function, const Values& operands);
Value power(const Value& base, const Value& exponent);
Value arctan2(const Value& y, const Value& x);
Value cast(const Value& x, DType dtype);
// The form in which other operators take relu, sigmoid and tanh. Nothing for any other function.
std::optional<DML_OPERATOR_DESC> activation(Builder& builder, Function function);

Value reduce(Reduction reduction, const Value& x, const Dims& shape);
Value matmul(const Value& a, const Value& b);
Value gather(const Value& x, const Value& indices, int axis);
Value scatter(const Value& slices, const Value& indices, int axis, int64_t size);

// Whether DirectML has an operator for this.
bool is_native(const ops::Conv& op);
bool is_native(const ops::QuantizedConv& op, DML_FEATURE_LEVEL level);
bool is_native(const ops::MaxPool& op, DType dtype);
bool is_native(const ops::MaxPoolGrad& op, DType dtype);
bool is_native(const ops::RecurrentLayer& op);

Value conv(const ops::Conv& op, const Values& inputs, DML_FEATURE_LEVEL level);
Value quantized_conv(const ops::QuantizedConv& op, const Values& inputs);
Value max_pool(const ops::MaxPool& op, const Value& x);
Value max_pool_grad(const ops::MaxPoolGrad& op, const Value& x, const Value& dy);
// y and the final state, but no reserve.
Values recurrent(const ops::Recurrent& op, const Values& inputs);

}  // namespace gpuops::directml
