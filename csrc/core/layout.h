// What an array holds, and where its elements lie.
//
// An "order" lists the axes from the one that changes most slowly in memory to the fastest.
#pragma once

#include <optional>

#include "core/dims.h"
#include "core/dtype.h"

namespace gpuops {

struct TensorType {
  DType dtype = DType::Float32;
  Dims shape;

  int rank() const { return shape.size(); }
  int64_t size() const { return shape.product(); }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

struct Layout : TensorType {
  Dims strides;  // In elements. They may be zero or negative.

  static Layout dense(const TensorType& type, const Dims& order);
  static Layout row_major(const TensorType& type);

  const TensorType& type() const { return *this; }
  Dims order() const;
  // Whether the elements fill one block of memory, in this order.
  bool is_dense(const Dims& order) const;
  bool is_row_major() const { return is_dense(Dims::range(rank())); }
  // Whether some element is seen at more than one index.
  bool is_broadcast() const;

  // The bytes that the elements lie among, counted from the element at index zero.
  struct Extent {
    int64_t first;
    int64_t count;
  };
  Extent extent() const;

  // The same memory under another shape, or nothing if that takes a copy.
  std::optional<Layout> reshaped(const Dims& new_shape) const;
  Layout transposed(const Dims& axes) const;
  Layout broadcast_to(const Dims& new_shape) const;
};

Dims row_major_strides(const Dims& shape);
// (0, 2, 3, ..., 1).
Dims channels_last(int rank);
// Refuses a shape so large that arithmetic on its size could overflow.
void check_size(const Dims& shape);

std::ostream& operator<<(std::ostream& stream, const TensorType& type);

}  // namespace gpuops
