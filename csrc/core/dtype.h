// Element types.
#pragma once

#include <cstdint>
#include <iosfwd>

namespace gpuops {

enum class DType : uint8_t { Bool, UInt8, Int8, Int32, Int64, Float16, BFloat16, Float32, Float64 };
inline constexpr int kDTypeCount = 9;

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t sizes[kDTypeCount] = {1, 1, 1, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<int>(dtype)];
}

constexpr const char* name_of(DType dtype) {
  constexpr const char* names[kDTypeCount] = {"bool",    "uint8",    "int8",    "int32",  "int64",
                                              "float16", "bfloat16", "float32", "float64"};
  return names[static_cast<int>(dtype)];
}

constexpr bool is_float(DType dtype) {
  return dtype >= DType::Float16;
}
constexpr bool is_half(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16;
}
constexpr bool is_integer(DType dtype) {
  return dtype != DType::Bool && !is_float(dtype);
}

// The type in which arithmetic on `dtype` is carried out.
constexpr DType compute_type(DType dtype) {
  if (!is_float(dtype)) {
    return DType::Int64;
  }
  return is_half(dtype) ? DType::Float32 : dtype;
}

struct IntegerRange {
  int64_t lowest;
  int64_t highest;

  constexpr bool contains(int64_t value) const { return value >= lowest && value <= highest; }
};

constexpr IntegerRange range_of(DType dtype) {
  constexpr IntegerRange ranges[] = {
      {0, 1}, {0, 255}, {-128, 127}, {INT32_MIN, INT32_MAX}, {INT64_MIN, INT64_MAX}};
  return ranges[static_cast<int>(dtype)];
}

std::ostream& operator<<(std::ostream& stream, DType dtype);

}  // namespace gpuops
