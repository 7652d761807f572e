#include "backends/directml/graph/map.h"

namespace gpuops::directml {

Space::Space(std::span<const Value> operands) {
  for (const Value& operand : operands) {
    shape_ = *ops::broadcast_shapes(shape_, operand.shape);
  }
  distinct_ = Dims::filled(shape_.size(), 1);
  int64_t largest = 0;
  for (const Value& operand : operands) {
    const Layout layout = operand.broadcast_to(shape_);
    int64_t elements = 1;
    for (int axis = 0; axis < shape_.size(); ++axis) {
      if (layout.strides[axis] != 0) {
        distinct_[axis] = shape_[axis];
        elements *= shape_[axis];
      }
    }
    if (elements > largest) {
      largest = elements;
      order_ = layout.order();
    }
  }
}

Value Space::enter(const Value& operand) const {
  const Layout layout{{operand.dtype, distinct_}, operand.broadcast_to(shape_).strides};
  return transpose(operand.as(layout), order_);
}

Value Space::leave(const Value& output) const {
  return broadcast(transpose(output, inverse_permutation(order_)), shape_);
}

}  // namespace gpuops::directml
