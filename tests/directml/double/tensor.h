// Tensor descriptions, and operators as functions on arrays.
#pragma once

#include "common.h"

using Sizes = std::vector<int64_t>;

template <class Integer>
Sizes list(const Integer* values, size_t count) {
  rule(values != nullptr, "an array of attributes must not be null");
  return {values, values + count};
}

int64_t product(std::span<const int64_t> sizes);
Sizes packed_strides(const Sizes& sizes);
// base + index . strides, for each index in row-major order.
Sizes offsets(const Sizes& sizes, const Sizes& strides, int64_t base = 0);

// An element of any type.
union Cell {
  double real;
  int64_t whole;
};
using Array = std::vector<Cell>;  // Row-major.
using Arrays = std::vector<Array>;

// Sets of data types.
using Types = unsigned;
constexpr Types kFloat32 = 1 << DML_TENSOR_DATA_TYPE_FLOAT32;
constexpr Types kFloats = kFloat32 | 1 << DML_TENSOR_DATA_TYPE_FLOAT16;
constexpr Types kUInt8 = 1 << DML_TENSOR_DATA_TYPE_UINT8;
constexpr Types kInt8 = 1 << DML_TENSOR_DATA_TYPE_INT8;
constexpr Types kUInt32 = 1 << DML_TENSOR_DATA_TYPE_UINT32;
constexpr Types kInt32 = 1 << DML_TENSOR_DATA_TYPE_INT32;
constexpr Types kUInt64 = 1 << DML_TENSOR_DATA_TYPE_UINT64;
constexpr Types kInt64 = 1 << DML_TENSOR_DATA_TYPE_INT64;
constexpr Types kBytes = kUInt8 | kInt8;
constexpr Types kWideIntegers = kUInt32 | kInt32 | kUInt64 | kInt64;
constexpr Types kAnyType = kFloats | kBytes | kWideIntegers;

struct Tensor {
  Tensor(const DML_TENSOR_DESC* description, Types allowed);

  bool is(Types types) const { return (1 << type) & types; }
  size_t rank() const { return sizes.size(); }
  int64_t count() const { return product(sizes); }

  Array load(const std::byte* memory) const;
  // Leaves garbage in all of its bytes that hold no element.
  void store(const Array& array, std::byte* memory) const;

  DML_TENSOR_DATA_TYPE type;
  bool is_owned;
  Sizes sizes;
  Sizes strides;
  UINT64 bytes;
};

using OptionalTensor = std::optional<Tensor>;
OptionalTensor optional_tensor(const DML_TENSOR_DESC* description, Types allowed);

// A checked operator. Tensors are in the order of the descriptor's fields. One that is absent is an
// empty array.
struct Kernel {
  std::vector<OptionalTensor> inputs;
  std::vector<OptionalTensor> outputs;
  std::function<Arrays(const Arrays&)> run;
};

template <class Descriptor>
const Descriptor& fields(const DML_OPERATOR_DESC& description) {
  return *static_cast<const Descriptor*>(description.Desc);
}

// The identity if there is none.
using Activation = std::function<double(double)>;
Activation fused_activation(const DML_OPERATOR_DESC* description);

// Each gives nothing for an operator of another family.
std::optional<Kernel> elementwise_kernel(const DML_OPERATOR_DESC& description);
std::optional<Kernel> movement_kernel(const DML_OPERATOR_DESC& description);
std::optional<Kernel> product_kernel(const DML_OPERATOR_DESC& description);
std::optional<Kernel> reduction_kernel(const DML_OPERATOR_DESC& description);
std::optional<Kernel> recurrent_kernel(const DML_OPERATOR_DESC& description);
