#include "core/dims.h"

#include "core/error.h"

namespace gpuops {

Dims Dims::filled(int count, int64_t value) {
  Dims result;
  for (int index = 0; index < count; ++index) {
    result.push_back(value);
  }
  return result;
}

Dims Dims::range(int count) {
  Dims result = filled(count, 0);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

Dims Dims::with(int64_t index, int64_t value) const {
  Dims result = *this;
  result[index] = value;
  return result;
}

Dims Dims::times(int64_t factor) const {
  Dims result = *this;
  for (int64_t& value : result) {
    value *= factor;
  }
  return result;
}

Dims Dims::select(const Dims& axes) const {
  Dims result;
  for (int64_t axis : axes) {
    result.push_back(values_[axis]);
  }
  return result;
}

void Dims::refuse_rank() {
  fail(ErrorKind::Value, "an array can have at most ", kMaxRank, " axes");
}

Dims join(Dims head, const Dims& tail) {
  for (int64_t value : tail) {
    head.push_back(value);
  }
  return head;
}

Dims inverse_permutation(const Dims& axes) {
  Dims inverse = axes;
  for (int index = 0; index < axes.size(); ++index) {
    inverse[axes[index]] = index;
  }
  return inverse;
}

Dims unravel(int64_t position, const Dims& shape) {
  Dims index = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '(';
  for (int index = 0; index < dims.size(); ++index) {
    stream << (index ? ", " : "") << dims[index];
  }
  return stream << (dims.size() == 1 ? ",)" : ")");
}

}  // namespace gpuops
