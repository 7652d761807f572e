// Elements as they lie in a buffer.
#include <bit>
#include <cfloat>
#include <cmath>

#include "metal.h"

namespace test_double {
namespace {

// To the nearest with `digits` bits, ties to even.
double round_float(double value, int digits, int lowest_exponent, double largest) {
  if (!std::isfinite(value) || value == 0) {
    return value;
  }
  const double unit = std::ldexp(1, std::max(std::ilogb(value), lowest_exponent) - digits + 1);
  const double nearest = std::nearbyint(value / unit) * unit;
  return std::abs(nearest) > largest ? std::copysign(INFINITY, value) : nearest;
}

double from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 ? -size : size;
}

uint16_t to_float16(double exact) {
  const int sign = std::signbit(exact) << 15;
  if (!std::isfinite(exact)) {
    return sign | (std::isnan(exact) ? 0x7e00 : 0x7c00);
  }
  const int exponent = std::max(std::ilogb(exact), -14);
  return sign | (((exponent + 14) << 10) + int(std::ldexp(std::abs(exact), 10 - exponent)));
}

// Calls `use(read, write)`, which convert from and to the type in which elements are stored.
template <class Use>
void with_codec(MPSDataType type, Use&& use) {
  const auto plain = [&]<class T>(T) {
    use([](T value) { return double(value); }, [](double value) { return T(value); });
  };
  switch (type) {
    case MPSDataTypeFloat32:
      return plain(float{});
    case MPSDataTypeInt32:
      return plain(int32_t{});
    case MPSDataTypeInt64:
      return plain(int64_t{});
    case MPSDataTypeBool:
      return plain(uint8_t{});
    case MPSDataTypeFloat16:
      return use(from_float16, to_float16);
    case MPSDataTypeBFloat16:
      return use(
          [](uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); },
          [](double exact) { return uint16_t(std::bit_cast<uint32_t>(float(exact)) >> 16); });
    default:
      check(false, "this type is not modelled");
  }
}

template <class Element>
Element* elements_at(id<MTLBuffer> buffer, long offset) {
  return reinterpret_cast<Element*>(static_cast<char*>(buffer.contents) + offset);
}

}  // namespace

double rounded(double value, MPSDataType type) {
  switch (type) {
    case MPSDataTypeFloat32:
      return float(value);
    case MPSDataTypeFloat16:
      return round_float(value, 11, -14, 65504);
    case MPSDataTypeBFloat16:
      return round_float(value, 8, -126, FLT_MAX);
    case MPSDataTypeBool:
      return value != 0;
    default:
      return std::trunc(value);
  }
}

void check_fits(id<MTLBuffer> buffer, long offset, const Shape& shape, MPSDataType type) {
  const long bytes = (type & 0xff) / 8;
  check(offset % bytes == 0 && offset + volume(shape) * bytes <= long(buffer.length),
        "an array must be aligned, and fit its buffer");
}

Array load(id<MTLBuffer> buffer, long offset, const Shape& shape, MPSDataType type) {
  Array array(shape);
  with_codec(type, [&](auto read, auto write) {
    const auto* first = elements_at<decltype(write(0))>(buffer, offset);
    std::transform(first, first + array.values.size(), array.values.begin(), read);
  });
  return array;
}

void store(const Array& array, id<MTLBuffer> buffer, long offset, MPSDataType type) {
  with_codec(type, [&](auto, auto write) {
    std::ranges::transform(array.values, elements_at<decltype(write(0))>(buffer, offset), write);
  });
}

}  // namespace test_double
