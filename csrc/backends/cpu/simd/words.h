// What the 8-bit kernels share: how sums of 32 bits are made, and how they become bytes.
#pragma once

#include <bit>

#include "backends/cpu/simd/vector.h"

namespace gpuops::cpu::GPUOPS_ISA {

using Words = Vector<int32_t>;

// Up to four vectors of words as bytes, after adding `shift` and saturating to uint8, and then
// XORed with `flip`. The narrowing instructions do the saturating. They work within 128 bits, which
// puts `Interleaved` words in order.
template <bool Interleaved = false, int Vectors>
GPUOPS_INLINE Vector<uint8_t> narrow(const Words (&words)[Vectors], const Requantization& how) {
  const auto at = [&](int index) { return words[index < Vectors ? index : 0]; };
  const Vector<int16_t> shift(how.shift);
#if XSIMD_WITH_AVX512BW
  const auto halves = [&](int index) {
    return _mm512_adds_epi16(_mm512_packs_epi32(at(index), at(index + 1)), shift);
  };
  Vector<uint8_t> bytes = _mm512_packus_epi16(halves(0), halves(Vectors > 2 ? 2 : 0));
  if (!Interleaved) {
    bytes = _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes);
  }
#elif XSIMD_WITH_NEON64
  const auto narrowed = [&](int index) {
    return vqmovun_s16(vqaddq_s16(vqmovn_high_s32(vqmovn_s32(at(index)), at(index + 1)), shift));
  };
  const Vector<uint8_t> bytes = vcombine_u8(narrowed(0), narrowed(2));
#elif XSIMD_WITH_AVX2
  const auto halves = [&](int index) {
    return _mm256_adds_epi16(_mm256_packs_epi32(at(index), at(index + 1)), shift);
  };
  Vector<uint8_t> bytes = _mm256_packus_epi16(halves(0), halves(Vectors > 2 ? 2 : 0));
  if (!Interleaved) {
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }
#else
  const auto halves = [&](int index) {
    return _mm_adds_epi16(_mm_packs_epi32(at(index), at(index + 1)), shift);
  };
  const Vector<uint8_t> bytes = _mm_packus_epi16(halves(0), halves(2));
#endif
  return bytes ^ Vector<uint8_t>(how.flip);
}

// The first `count` of at most `Most` bytes. A copy of a constant size is a store or two, so any
// other is made of two such, which overlap.
template <int64_t Most>
GPUOPS_INLINE void store_bytes(uint8_t* to, const Vector<uint8_t>& bytes, int64_t count) {
  const auto* from = reinterpret_cast<const uint8_t*>(&bytes);
  constexpr int64_t kPiece = std::bit_floor(uint64_t{Most - 1});
  if (count == Most) [[likely]] {
    std::memcpy(to, from, Most);
  } else if constexpr (Most > 1) {
    if (count <= kPiece) {
      return store_bytes<kPiece>(to, bytes, count);
    }
    std::memcpy(to, from, kPiece);
    std::memcpy(to + count - kPiece, from + count - kPiece, kPiece);
  }
}

template <bool MayOverflow>
GPUOPS_INLINE Words scale_and_round(Words sum, const float* multipliers) {
  const Vector<float> real = xsimd::batch_cast<float>(sum) * load(multipliers);
  // Whatever int32 cannot hold would become its lowest value, which is right only on one side.
  return xsimd::nearbyint_as_int(MayOverflow ? xsimd::min(real, Vector<float>(256)) : real);
}

// Writes the rows of a Product.
template <int Vectors, bool MayOverflow>
class Requantize {
 public:
  GPUOPS_INLINE Requantize(const Requantization& how, int64_t columns)
      : how_(how), columns_(columns) {}
  GPUOPS_INLINE Requantize(const Product<int32_t>& product)
      : Requantize(product.requantization, product.columns) {}

  GPUOPS_INLINE void write(uint8_t* row, const Words (&sums)[Vectors]) const {
    if (MayOverflow && !how_.multipliers) {
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        store(reinterpret_cast<int32_t*>(row) + vector * kLanes<int32_t>, sums[vector]);
      }
      return;
    }
    Words rounded[Vectors];
    GPUOPS_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      rounded[vector] =
          scale_and_round<MayOverflow>(sums[vector], how_.multipliers + vector * kLanes<float>);
    }
    const Vector<uint8_t> bytes = narrow(rounded, how_);
#if XSIMD_WITH_AVX512BW
    if constexpr (Vectors > 2) {
      _mm512_mask_storeu_epi8(row, ~uint64_t{0} >> (64 - columns_), bytes);
    } else {
      _mm256_mask_storeu_epi8(row, ~uint32_t{0} >> (32 - columns_), _mm512_castsi512_si256(bytes));
    }
#else
    store_bytes<Vectors * kLanes<int32_t> >(row, bytes, columns_);
#endif
  }

 private:
  Requantization how_;
  int64_t columns_;
};

GPUOPS_INLINE Words add_pair_products(Words a, Words b, Words sum) {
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

#ifdef GPUOPS_DOT_PRODUCTS
GPUOPS_INLINE Words add_dot_products(Words a, Words b, Words sum) {
#if XSIMD_WITH_NEON64
  return vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
#else
  return _mm512_dpbusd_epi32(sum, a, b);
#endif
}
#elif XSIMD_WITH_AVX2
// Each half of the sum saturates at 16 bits.
GPUOPS_INLINE Words add_dot_products(Words a, Words b, Words sum) {
#if XSIMD_WITH_AVX512BW
  return add_pair_products(_mm512_maddubs_epi16(a, b), Words(0x10001), sum);
#else
  return add_pair_products(_mm256_maddubs_epi16(a, b), Words(0x10001), sum);
#endif
}
#endif

}  // namespace gpuops::cpu::GPUOPS_ISA
