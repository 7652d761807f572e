// The two 16-bit float formats. The conversions have no branches, so loops over them vectorise.
#pragma once

#include <bit>
#include <cstdint>

namespace gpuops {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = word + 0x7fff + ((word >> 16) & 1);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    bits = static_cast<uint16_t>((is_nan ? word | 0x400000 : rounded) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;

  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    const uint32_t normal = (magnitude - kRebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    // Floats next to 0.5 are 2^-24 apart, as subnormal halves are: the addition does the rounding.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
    const uint32_t finite = blend(magnitude < 0x38800000, subnormal, normal);
    const uint32_t special = blend(magnitude > 0x7f800000, 0x7e00, 0x7c00);
    const uint32_t sign = (word >> 16) & 0x8000;
    bits = static_cast<uint16_t>(sign | blend(magnitude < 0x47800000, finite, special));
  }

  explicit operator float() const {
    const int32_t magnitude = bits & 0x7fff;
    const uint32_t normal = (magnitude << 13) + blend(magnitude >= 0x7c00, 2 * kRebias, kRebias);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    const uint32_t sign = (bits & 0x8000u) << 16;
    return std::bit_cast<float>(sign | blend(magnitude < 0x400, subnormal, normal));
  }

 private:
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  static uint32_t blend(bool condition, uint32_t if_true, uint32_t if_false) {
    const uint32_t mask = 0u - condition;
    return (if_true & mask) | (if_false & ~mask);
  }
};

}  // namespace gpuops
