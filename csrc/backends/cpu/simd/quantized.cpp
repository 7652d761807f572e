// Products of 8-bit integers. All sums are exact: no instruction that saturates is used.
#include "backends/cpu/simd/product.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

using Words = Vector<int32_t>;

// Stores the first `count` of up to four vectors of words as bytes, after adding `shift` and
// saturating to uint8, and then XORed with `flip`. The narrowing instructions do the saturating.
template <int Vectors>
GPUOPS_INLINE void store_bytes(uint8_t* destination, const Words (&words)[Vectors], int16_t shift,
                               uint8_t flip, int64_t count) {
  const auto at = [&](int index) { return words[index < Vectors ? index : 0]; };
#if XSIMD_WITH_AVX512BW
  const auto halves = [&](int index) {
    return _mm512_adds_epi16(_mm512_packs_epi32(at(index), at(index + 1)),
                             _mm512_set1_epi16(shift));
  };
  const Vector<uint8_t> bytes = _mm512_permutexvar_epi32(
      _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
      _mm512_packus_epi16(halves(0), halves(Vectors > 2 ? 2 : 0)));
  _mm512_mask_storeu_epi8(destination, ~uint64_t{0} >> (64 - count), bytes ^ Vector<uint8_t>(flip));
#else
#if XSIMD_WITH_NEON64
  const auto narrowed = [&](int index) {
    return vqmovun_s16(
        vqaddq_s16(vqmovn_high_s32(vqmovn_s32(at(index)), at(index + 1)), vdupq_n_s16(shift)));
  };
  Vector<uint8_t> bytes = vcombine_u8(narrowed(0), narrowed(2));
#elif XSIMD_WITH_AVX2
  const auto halves = [&](int index) {
    return _mm256_adds_epi16(_mm256_packs_epi32(at(index), at(index + 1)),
                             _mm256_set1_epi16(shift));
  };
  Vector<uint8_t> bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves(0), halves(2)),
                                                      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#else
  const auto halves = [&](int index) {
    return _mm_adds_epi16(_mm_packs_epi32(at(index), at(index + 1)), _mm_set1_epi16(shift));
  };
  Vector<uint8_t> bytes = _mm_packus_epi16(halves(0), halves(2));
#endif
  bytes ^= Vector<uint8_t>(flip);
  // With a constant size, the copy is a store or two.
  constexpr int64_t kWhole = Vectors * kLanes<int32_t>;
  count == kWhole ? std::memcpy(destination, &bytes, kWhole)
                  : std::memcpy(destination, &bytes, static_cast<size_t>(count));
#endif
}

struct Requantize {
  explicit Requantize(const Product<int32_t>& product)
      : multipliers(product.multipliers),
        shift(static_cast<int16_t>(product.zero_point - product.lowest)),
        flip(static_cast<uint8_t>(product.lowest)) {}

  template <int Vectors>
  GPUOPS_INLINE void write(uint8_t* row, const Words (&sums)[Vectors], Part last) const {
    Words rounded[Vectors];
    GPUOPS_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      const Vector<float> real =
          xsimd::batch_cast<float>(sums[vector]) * load(multipliers + vector * kLanes<float>);
      // Whatever int32 cannot hold would become its lowest value, which is right only on one side.
      rounded[vector] = xsimd::nearbyint_as_int(xsimd::min(real, Vector<float>(256)));
    }
    store_bytes(row, rounded, shift, flip, (Vectors - 1) * kLanes<int32_t> + last.count);
  }

  const float* multipliers;
  int16_t shift;
  uint8_t flip;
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
