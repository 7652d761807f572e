// Products of 8-bit integers. All sums are exact: no instruction that saturates is used.
#include "backends/cpu/simd/product.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

using Words = Vector<int32_t>;

// Stores the low byte of each of the first `count` words.
GPUOPS_INLINE void store_bytes(uint8_t* destination, Words words, int64_t count) {
#if XSIMD_WITH_AVX512BW
  if (count == kLanes<int32_t>) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(destination), _mm512_cvtepi32_epi8(words));
  } else {
    _mm_mask_storeu_epi8(destination, static_cast<__mmask16>((1u << count) - 1),
                         _mm512_cvtepi32_epi8(words));
  }
#else
#if XSIMD_WITH_NEON64
  const int16x4_t halves = vmovn_s32(words);
  const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
#else
  const Words low = words & Words(0xff);
#if XSIMD_WITH_AVX2
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
#else
  const __m128i halves = _mm_packs_epi32(low, low);
#endif
  const __m128i bytes = _mm_packus_epi16(halves, halves);
#endif
  std::memcpy(destination, &bytes, static_cast<size_t>(count));
#endif
}

struct Requantize {
  explicit Requantize(const Product<int32_t>& product)
      : multipliers(product.multipliers),
        zero_point(product.zero_point),
        lowest(static_cast<float>(product.lowest - product.zero_point)) {}

  template <class Access>
  GPUOPS_INLINE void write(Access access, uint8_t* row, int64_t column, Words sum) const {
    const Vector<float> real = xsimd::batch_cast<float>(sum) * access.load(multipliers + column);
    const Vector<float> low(lowest);
    const Words rounded = xsimd::nearbyint_as_int(xsimd::min(xsimd::max(real, low), low + 255.0f));
    if constexpr (std::is_same_v<Access, Whole>) {
      store_bytes(row + column, rounded + zero_point, kLanes<int32_t>);
    } else {
      store_bytes(row + column, rounded + zero_point, access.count);
    }
  }

  const float* multipliers;
  int32_t zero_point;
  float lowest;
};

// Each column has one unsigned byte of a, which becomes the low half of its word.
struct DiagonalBytes {
  static GPUOPS_INLINE Words read(const int32_t* a, int64_t column) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(a) + column;
#if XSIMD_WITH_AVX512BW
    return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
#elif XSIMD_WITH_AVX2
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
#else
    const auto all =
        xsimd::bitwise_cast<uint8_t>(Dense::read(reinterpret_cast<const int32_t*>(bytes), 0));
    const auto halves = xsimd::bitwise_cast<uint16_t>(xsimd::zip_lo(all, Vector<uint8_t>(0)));
    return xsimd::bitwise_cast<int32_t>(xsimd::zip_lo(halves, Vector<uint16_t>(0)));
#endif
  }
};

template <class Reader>
struct Pairs : Reader {
  using Writer = Requantize;

  static GPUOPS_INLINE Words multiply_add(Words a, Words b, Words sum) {
#if defined(GPUOPS_DOT_PRODUCTS) && XSIMD_WITH_AVX512BW
    return _mm512_dpwssd_epi32(sum, a, b);
#elif XSIMD_WITH_AVX512BW
    return sum + Words(_mm512_madd_epi16(a, b));
#elif XSIMD_WITH_AVX2
    return sum + Words(_mm256_madd_epi16(a, b));
#elif XSIMD_WITH_NEON64
    const int16x8_t left = vreinterpretq_s16_s32(a);
    const int16x8_t right = vreinterpretq_s16_s32(b);
    return sum + Words(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                                  vmull_high_s16(left, right)));
#else
    return sum + Words(_mm_madd_epi16(a, b));
#endif
  }
};

#ifdef GPUOPS_DOT_PRODUCTS
struct Quads : Dense {
  using Writer = Requantize;

  static GPUOPS_INLINE Words multiply_add(Words a, Words b, Words sum) {
#if XSIMD_WITH_NEON64
    return vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
#else
    return _mm512_dpbusd_epi32(sum, a, b);
#endif
  }
};
#endif

// The compiler vectorises the inner loop.
template <class Piece>
void widen(const Widen& given) {
  const Widen job = given;  // A copy, which the stores cannot be thought to change.
  int64_t run = 0;
  // A pixel of three channels goes as a whole word, whose last byte is the next pixel's.
  if (sizeof(Piece) == 1 && job.count == 3 && job.overfills) {
    const uint32_t flips = static_cast<uint8_t>(job.flip ^ job.shift) * 0x01010101u;
    for (; run + 1 < job.runs; ++run) {
      uint32_t word;
      std::memcpy(&word, job.source + run * job.source_step, sizeof word);
      word ^= flips;
      std::memcpy(static_cast<Piece*>(job.destination) + run * job.destination_step, &word,
                  sizeof word);
    }
  }
  for (; run < job.runs; ++run) {
    const uint8_t* __restrict source = job.source + run * job.source_step;
    Piece* __restrict destination =
        static_cast<Piece*>(job.destination) + run * job.destination_step;
    for (int64_t index = 0; index < job.count; ++index) {
      destination[index] = static_cast<Piece>((source[index] ^ job.flip) - job.shift);
    }
  }
}

}  // namespace

void add_quantized(Kernels& kernels) {
  QuantizedKernels& quantized = kernels.quantized;
  quantized.multiply_pairs = multiply<Pairs<Dense>>;
  quantized.multiply_diagonal = multiply<Pairs<DiagonalBytes>>;
#ifdef GPUOPS_DOT_PRODUCTS
  quantized.multiply_quads = multiply<Quads>;
  quantized.quads_are_unsigned = !XSIMD_WITH_NEON64;
#endif
  quantized.widen[0] = widen<uint8_t>;
  quantized.widen[1] = widen<int16_t>;
  quantized.widen[2] = widen<int32_t>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
