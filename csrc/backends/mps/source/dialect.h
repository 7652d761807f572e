// The Metal dialect of the kernels in csrc/backends/kernels/source.
#include <metal_stdlib>

typedef long Long;
typedef unsigned long ULong;

#define FUNCTION inline
#define DEVICE device
#define SHARED threadgroup

FUNCTION void barrier() {
  metal::threadgroup_barrier(metal::mem_flags::mem_device | metal::mem_flags::mem_threadgroup);
}

// clang-format off
FUNCTION float float_from_bits(unsigned bits) { return as_type<float>(bits); }
FUNCTION unsigned bits_from_float(float value) { return as_type<unsigned>(value); }
FUNCTION float widen_half(unsigned short bits) { return float(as_type<half>(bits)); }
FUNCTION unsigned short narrow_half(float value) { return as_type<unsigned short>(half(value)); }

FUNCTION float fabs(float x) { return metal::fabs(x); }
FUNCTION float rint(float x) { return metal::rint(x); }
FUNCTION float exp(float x) { return metal::precise::exp(x); }
FUNCTION float log(float x) { return metal::precise::log(x); }
FUNCTION float sqrt(float x) { return metal::precise::sqrt(x); }
FUNCTION float tanh(float x) { return metal::precise::tanh(x); }
FUNCTION float pow(float a, float b) { return metal::precise::pow(a, b); }
FUNCTION float atan2(float y, float x) { return metal::precise::atan2(y, x); }
// clang-format on

// Metal has none. This is formula 7.1.26 of Abramowitz and Stegun, good to 1e-6 in float32.
FUNCTION float erf(float x) {
  const float t = 1 / (1 + 0.3275911f * fabs(x));
  const float series =
      0.254829592f +
      t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  const float size = 1 - t * series * exp(-x * x);
  return x < 0 ? -size : size;
}
