#include "core/layout.h"

#include <cstdlib>

#include "core/error.h"

namespace gpuops {

Layout Layout::dense(const TensorType& type, const Dims& order) {
  Layout layout{type, type.shape};
  int64_t stride = 1;
  for (int index = type.rank() - 1; index >= 0; --index) {
    layout.strides[order[index]] = stride;
    stride *= std::max<int64_t>(type.shape[order[index]], 1);
  }
  return layout;
}

Layout Layout::row_major(const TensorType& type) {
  return dense(type, Dims::range(type.rank()));
}

Dims Layout::order() const {
  // Of two axes with one stride, the one of size 1 is the inner: that tells a single channel in
  // channels-last from one in row-major order. Axes of stride 0 say nothing, and keep their place.
  const auto weight = [&](int64_t axis) { return 2 * std::abs(strides[axis]) + (shape[axis] > 1); };
  Dims axes = Dims::range(rank());
  for (int later = 1; later < rank(); ++later) {
    int moving = later;
    for (int earlier = later - 1; earlier >= 0 && strides[later] != 0; --earlier) {
      if (strides[earlier] != 0 && weight(axes[earlier]) < weight(axes[moving])) {
        std::swap(axes[earlier], axes[moving]);
        moving = earlier;
      }
    }
  }
  return axes;
}

bool Layout::is_dense(const Dims& order) const {
  int64_t stride = 1;
  for (int index = rank() - 1; index >= 0; --index) {
    const int64_t axis = order[index];
    if (shape[axis] != 1 && strides[axis] != stride) {
      return size() == 0;
    }
    stride *= shape[axis];
  }
  return true;
}

bool Layout::is_broadcast() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) {
      return true;
    }
  }
  return false;
}

Layout::Extent Layout::extent() const {
  if (size() == 0) {
    return {0, 0};
  }
  Extent extent{0, size_of(dtype)};
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t reach = (shape[axis] - 1) * strides[axis] * size_of(dtype);
    extent.first += std::min<int64_t>(reach, 0);
    extent.count += std::abs(reach);
  }
  return extent;
}

std::optional<Layout> Layout::reshaped(const Dims& new_shape) const {
  Layout result = row_major({dtype, new_shape});
  if (is_row_major()) {
    return result;
  }
  // From the last axis on, carve each new axis out of a run of old axes that are evenly spaced.
  int old_axis = rank() - 1;
  int64_t run_size = 1;
  int64_t run_stride = 1;
  for (int axis = new_shape.size() - 1; axis >= 0; --axis) {
    for (; run_size % new_shape[axis] != 0; --old_axis) {
      if (run_size == 1) {
        run_stride = strides[old_axis];
      } else if (shape[old_axis] != 1 && strides[old_axis] != run_stride * run_size) {
        return std::nullopt;
      }
      run_size *= shape[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= new_shape[axis];
    run_size /= new_shape[axis];
  }
  return result;
}

Layout Layout::transposed(const Dims& axes) const {
  return {{dtype, shape.select(axes)}, strides.select(axes)};
}

Layout Layout::broadcast_to(const Dims& new_shape) const {
  Layout result{{dtype, new_shape}, Dims::filled(new_shape.size(), 0)};
  const int added = new_shape.size() - rank();
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == new_shape[added + axis]) {
      result.strides[added + axis] = strides[axis];
    }
  }
  return result;
}

Dims row_major_strides(const Dims& shape) {
  return Layout::row_major({DType::Bool, shape}).strides;
}

Dims channels_last(int rank) {
  Dims order = Dims::range(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

void check_size(const Dims& shape) {
  double size = 1;
  for (int64_t extent : shape) {
    size *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  if (size > 0x1p48) {
    fail(ErrorKind::Memory, "shape ", shape, " has more than 2^48 elements");
  }
}

std::ostream& operator<<(std::ostream& stream, DType dtype) {
  return stream << name_of(dtype);
}

std::ostream& operator<<(std::ostream& stream, const TensorType& type) {
  return stream << type.dtype << type.shape;
}

}  // namespace gpuops
