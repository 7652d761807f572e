#include "tensor.h"

namespace {

struct Half {
  explicit Half(double value) {
    const double size = std::abs(value);
    if (!(size < 65520)) {
      bits = std::isnan(value) ? 0x7e00 : 0x7c00;
    } else {
      const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
      bits = ((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent)));
    }
    bits |= std::signbit(value) << 15;
  }

  explicit operator double() const {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    const double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                        : exponent == 0 ? fraction * 0x1p-24
                                        : (1024 + fraction) * 0x1p-25 * (1 << exponent);
    return bits >> 15 ? -size : size;
  }

  uint16_t bits;
};

template <class Function>
void with_element_type(DML_TENSOR_DATA_TYPE type, Function function) {
  switch (type) {
    case DML_TENSOR_DATA_TYPE_FLOAT32:
      return function(float{}, &Cell::real);
    case DML_TENSOR_DATA_TYPE_FLOAT16:
      return function(Half(0), &Cell::real);
    case DML_TENSOR_DATA_TYPE_UINT8:
      return function(uint8_t{}, &Cell::whole);
    case DML_TENSOR_DATA_TYPE_INT8:
      return function(int8_t{}, &Cell::whole);
    case DML_TENSOR_DATA_TYPE_UINT32:
      return function(uint32_t{}, &Cell::whole);
    case DML_TENSOR_DATA_TYPE_INT32:
      return function(int32_t{}, &Cell::whole);
    default:
      return function(int64_t{}, &Cell::whole);
  }
}

// Calls `function(position, offset)` for each element.
template <class Function>
void for_each_element(const Tensor& tensor, Function function) {
  const bool is_packed = tensor.strides == packed_strides(tensor.sizes);
  const int64_t length = is_packed ? tensor.count() : tensor.sizes.back();
  const int64_t stride = tensor.strides.back();
  const Sizes rows(tensor.sizes.begin(), is_packed ? tensor.sizes.begin() : tensor.sizes.end() - 1);
  int64_t position = 0;
  for (int64_t row : offsets(rows, tensor.strides)) {
    for (int64_t column = 0; column < length; ++column) {
      function(position + column, row + column * stride);
    }
    position += length;
  }
}

}  // namespace

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Sizes packed_strides(const Sizes& sizes) {
  Sizes strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

Sizes offsets(const Sizes& sizes, const Sizes& strides, int64_t base) {
  Sizes result{base};
  result.reserve(product(sizes));
  for (size_t axis = sizes.size(); axis-- > 0;) {
    const size_t inner = result.size();
    result.resize(inner * sizes[axis]);
    for (size_t index = inner; index < result.size(); ++index) {
      result[index] = result[index - inner] + strides[axis];
    }
  }
  return result;
}

Tensor::Tensor(const DML_TENSOR_DESC* description, Types allowed) {
  rule(description && description->Type == DML_TENSOR_TYPE_BUFFER, "a required tensor is missing");
  const auto& buffer = *static_cast<const DML_BUFFER_TENSOR_DESC*>(description->Desc);
  rule(buffer.DimensionCount >= 1 && buffer.DimensionCount <= 8, "a tensor has 1 to 8 dimensions");
  rule(buffer.GuaranteedBaseOffsetAlignment == 0, "the double knows no promise of alignment");
  type = buffer.DataType;
  is_owned = buffer.Flags == DML_TENSOR_FLAG_OWNED_BY_DML;
  sizes = list(buffer.Sizes, buffer.DimensionCount);
  strides = buffer.Strides ? list(buffer.Strides, rank()) : packed_strides(sizes);
  bytes = buffer.TotalTensorSizeInBytes - (is_planted("short-tensor") ? 4 : 0);
  rule(is(allowed), "the operator must support the tensor's data type at feature level 5.0");
  rule(count() > 0 && count() <= UINT32_MAX, "a tensor has from 1 to 2^32 - 1 elements");

  UINT64 elements = 1;
  for (size_t axis = 0; axis < rank(); ++axis) {
    elements += (sizes[axis] - 1) * strides[axis];
  }
  with_element_type(type, [&](auto element, auto) {
    rule(bytes % 4 == 0 && bytes >= elements * sizeof element,
         "TotalTensorSizeInBytes must be a multiple of 4 that covers every element");
  });
}

Array Tensor::load(const std::byte* memory) const {
  Array array(count());
  with_element_type(type, [&]<class Element, class Wide>(Element, Wide Cell::* member) {
    const auto* elements = reinterpret_cast<const Element*>(memory);
    for_each_element(*this, [&](int64_t position, int64_t offset) {
      array[position].*member = static_cast<Wide>(elements[offset]);
    });
  });
  return array;
}

void Tensor::store(const Array& array, std::byte* memory) const {
  std::fill_n(memory, bytes, kGarbage);
  with_element_type(type, [&]<class Element, class Wide>(Element, Wide Cell::* member) {
    auto* elements = reinterpret_cast<Element*>(memory);
    for_each_element(*this, [&](int64_t position, int64_t offset) {
      elements[offset] = static_cast<Element>(array[position].*member);
    });
  });
}

OptionalTensor optional_tensor(const DML_TENSOR_DESC* description, Types allowed) {
  return description ? OptionalTensor({description, allowed}) : std::nullopt;
}
