// From a DType to the C++ type of its elements, and conversion between those.
#pragma once

#include <limits>
#include <type_traits>

#include "core/dtype.h"
#include "core/half.h"

namespace gpuops {

// A bool as it lies in memory: any byte but zero is true.
enum class Boolean : uint8_t {};

// Calls `function` with a value of the C++ type that holds one element of `dtype`.
template <class Function>
constexpr auto visit_dtype(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::Bool:
      return function(Boolean{});
    case DType::UInt8:
      return function(uint8_t{});
    case DType::Int8:
      return function(int8_t{});
    case DType::Int32:
      return function(int32_t{});
    case DType::Int64:
      return function(int64_t{});
    case DType::Float16:
      return function(Float16{});
    case DType::BFloat16:
      return function(BFloat16{});
    case DType::Float32:
      return function(float{});
    default:
      return function(double{});
  }
}

// What `astype` does to one element. Integers wrap. A float that no integer can hold saturates,
// and NaN becomes 0.
template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return convert_element<To>(static_cast<int32_t>(value != Boolean{}));
  } else if constexpr (std::is_class_v<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return static_cast<Boolean>(value != 0);
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr From limit = -static_cast<From>(std::numeric_limits<Wide>::min());
    const bool fits = (value >= -limit) & (value < limit);
    Wide wide = static_cast<Wide>(fits ? value : From{0});
    wide = value >= limit ? std::numeric_limits<Wide>::max() : wide;
    wide = value < -limit ? std::numeric_limits<Wide>::min() : wide;
    return static_cast<To>(wide);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace gpuops
