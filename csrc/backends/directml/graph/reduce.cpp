#include <limits>

#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"

namespace gpuops::directml {
namespace {

Value reduce_with(DML_REDUCE_FUNCTION function, const Value& x, const Dims& shape) {
  // In memory order, so that the operator most often sees a packed tensor.
  const Dims order = x.order();
  Dims axes;
  for (int position = 0; position < x.rank(); ++position) {
    if (x.shape[order[position]] != shape[order[position]]) {
      axes.push_back(position);
    }
  }
  Operator node(*x.builder);
  const Value result =
      node.add(dml::Reduce{.Function = function,
                           .InputTensor = node.input(transpose(x, order)),
                           .OutputTensor = node.output(TensorType{x.dtype, shape.select(order)}),
                           .AxisCount = static_cast<UINT>(axes.size()),
                           .Axes = node.list(axes)});
  return transpose(result, inverse_permutation(order));
}

}  // namespace

Value reduce(Reduction reduction, const Value& x, const Dims& shape) {
  if (x.shape == shape) {
    return x;
  }
  if (reduction == Reduction::Sum) {
    const Value wide = size_of(x.dtype) == 1 ? cast(x, DType::Int32) : x;
    return cast(reduce_with(DML_REDUCE_FUNCTION_SUM, wide, shape), x.dtype);
  }
  const Value largest = reduce_with(DML_REDUCE_FUNCTION_MAX, x, shape);
  if (!is_float(x.dtype)) {
    return largest;
  }
  return pick(reduce_with(DML_REDUCE_FUNCTION_MAX, test<dml::IsNan>(x), shape),
              like(x, std::numeric_limits<double>::quiet_NaN()), largest);
}

}  // namespace gpuops::directml
