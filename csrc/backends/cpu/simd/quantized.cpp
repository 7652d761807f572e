// Products of 8-bit integers. All sums are exact: no instruction that saturates is used.
#include "backends/cpu/simd/product.h"
#include "backends/cpu/simd/stencil.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

using Words = Vector<int32_t>;

// Up to four vectors of words as bytes, after adding `shift` and saturating to uint8, and then
// XORed with `flip`. The narrowing instructions do the saturating.
template <int Vectors>
GPUOPS_INLINE Vector<uint8_t> narrow(const Words (&words)[Vectors], const Requantization& how) {
  const auto at = [&](int index) { return words[index < Vectors ? index : 0]; };
  const Vector<int16_t> shift(how.shift);
#if XSIMD_WITH_AVX512BW
  const auto halves = [&](int index) {
    return _mm512_adds_epi16(_mm512_packs_epi32(at(index), at(index + 1)), shift);
  };
  const Vector<uint8_t> bytes = _mm512_permutexvar_epi32(
      _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
      _mm512_packus_epi16(halves(0), halves(Vectors > 2 ? 2 : 0)));
#elif XSIMD_WITH_NEON64
  const auto narrowed = [&](int index) {
    return vqmovun_s16(vqaddq_s16(vqmovn_high_s32(vqmovn_s32(at(index)), at(index + 1)), shift));
  };
  const Vector<uint8_t> bytes = vcombine_u8(narrowed(0), narrowed(2));
#elif XSIMD_WITH_AVX2
  const auto halves = [&](int index) {
    return _mm256_adds_epi16(_mm256_packs_epi32(at(index), at(index + 1)), shift);
  };
  const Vector<uint8_t> bytes = _mm256_permutevar8x32_epi32(
      _mm256_packus_epi16(halves(0), halves(2)), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#else
  const auto halves = [&](int index) {
    return _mm_adds_epi16(_mm_packs_epi32(at(index), at(index + 1)), shift);
  };
  const Vector<uint8_t> bytes = _mm_packus_epi16(halves(0), halves(2));
#endif
  return bytes ^ Vector<uint8_t>(how.flip);
}

GPUOPS_INLINE Words scale_and_round(Words sum, Vector<float> multipliers) {
  // Whatever int32 cannot hold would become its lowest value, which is right only on one side.
  return xsimd::nearbyint_as_int(
      xsimd::min(xsimd::batch_cast<float>(sum) * multipliers, Vector<float>(256)));
}

// Writes the rows of a Product.
template <int Vectors>
class Requantize {
 public:
  GPUOPS_INLINE Requantize(const Product<int32_t>& product)
      : how_(product.requantization), columns_(product.columns) {}

  GPUOPS_INLINE void write(uint8_t* row, const Words (&sums)[Vectors]) const {
    Words rounded[Vectors];
    GPUOPS_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      rounded[vector] =
          scale_and_round(sums[vector], load(how_.multipliers + vector * kLanes<float>));
    }
    const Vector<uint8_t> bytes = narrow(rounded, how_);
#if XSIMD_WITH_AVX512BW
    if constexpr (Vectors > 2) {
      _mm512_mask_storeu_epi8(row, ~uint64_t{0} >> (64 - columns_), bytes);
    } else {
      _mm256_mask_storeu_epi8(row, ~uint32_t{0} >> (32 - columns_), _mm512_castsi512_si256(bytes));
    }
#else
    // With a constant size, the copy is a store or two.
    constexpr int64_t kWhole = Vectors * kLanes<int32_t>;
    columns_ == kWhole ? std::memcpy(row, &bytes, kWhole)
                       : std::memcpy(row, &bytes, static_cast<size_t>(columns_));
#endif
  }

 private:
  Requantization how_;
  int64_t columns_;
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
  template <int Vectors>
  using Writer = Requantize<Vectors>;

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
  template <int Vectors>
  using Writer = Requantize<Vectors>;

  static GPUOPS_INLINE Words multiply_add(Words a, Words b, Words sum) {
#if XSIMD_WITH_NEON64
    return vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
#else
    return _mm512_dpbusd_epi32(sum, a, b);
#endif
  }
};

struct SlidingQuads {
  static GPUOPS_INLINE int64_t members(const Stencil<int32_t>&) { return 1; }

  class Reader {
   public:
    GPUOPS_INLINE Reader(const Stencil<int32_t>& job, int64_t line, int64_t, int64_t channel)
        : flip_(xsimd::bitwise_cast<int32_t>(Vector<uint8_t>(job.flip))) {
      for (int index = 0; index < kStencilLines; ++index) {
        x_[index] = job.x[line * kStencilLines + index] + channel;
      }
    }

    // The fourth byte of a word meets a weight of 0.
    GPUOPS_INLINE Words read(int64_t offset) const {
#if XSIMD_WITH_AVX512BW
      const Words own_byte = load(kLaneNumbers<int32_t>) * Words(0x01010101);
      const auto line = [&](int index) {
        return _mm512_broadcast_i32x4(
            _mm_loadu_si128(reinterpret_cast<const __m128i*>(x_[index] + offset)));
      };
      __m512i words = _mm512_shuffle_epi8(line(0), own_byte);
      words = _mm512_mask_shuffle_epi8(words, 0x2222222222222222, line(1), own_byte);
      return Words(_mm512_mask_shuffle_epi8(words, 0x4444444444444444, line(2), own_byte)) ^ flip_;
#else
      const auto line = [&](int index) {
        return DiagonalBytes::read(reinterpret_cast<const int32_t*>(x_[index] + offset), 0);
      };
      return (line(0) | line(1) << 8 | line(2) << 16) ^ flip_;
#endif
    }

   private:
    const uint8_t* x_[kStencilLines];
    Words flip_;
  };

  static GPUOPS_INLINE Words multiply_add(Words a, Words b, Words sum) {
    return Quads::multiply_add(a, b, sum);
  }

  // Four outputs are narrowed at once.
  template <int Outputs>
  static GPUOPS_INLINE void write(const Stencil<int32_t>& job, uint8_t* y, int64_t channel,
                                  const Words (&sums)[Outputs], int64_t count) {
    const Words bias = load(job.bias + channel);
    const Vector<float> multipliers = load(job.requantization.multipliers + channel);
    int64_t offset = 0;
    GPUOPS_UNROLL
    for (int first = 0; first < Outputs; first += 4) {
      Words rounded[4];
      GPUOPS_UNROLL
      for (int index = 0; index < 4; ++index) {
        rounded[index] = first + index < Outputs
                             ? scale_and_round(sums[first + index] + bias, multipliers)
                             : rounded[0];
      }
      uint8_t bytes[4][kLanes<int32_t>];
      store(bytes[0], narrow(rounded, job.requantization));
      GPUOPS_UNROLL
      for (int index = 0; index < 4; ++index, offset = opaque(offset + job.y_step)) {
        if (first + index == count || first + index == Outputs) {
          return;
        }
        std::memcpy(y + offset, bytes[index], sizeof bytes[index]);
      }
    }
  }
};
#endif

void multiply_scales(float x, const float* w, float y, int64_t count, float* multipliers) {
  for_each_vector<float>(count, [&](int64_t index, auto access) {
    // Finite, so that a sum of 0 stays 0.
    access.store(multipliers + index, xsimd::min(x * access.load(w + index) / y,
                                                 Vector<float>(std::numeric_limits<float>::max())));
  });
}

// The compiler vectorises the inner loop.
template <class Piece>
void widen(const Widen& given) {
  const Widen job = given;  // A copy, which the stores cannot be thought to change.
  int64_t run = 0;
  const auto widen_runs = [&](int64_t end, auto count) {
    for (; run < end; ++run) {
      const uint8_t* __restrict source = job.source + run * job.source_step;
      Piece* __restrict destination =
          static_cast<Piece*>(job.destination) + run * job.destination_step;
      for (int64_t index = 0; index < count; ++index) {
        destination[index] = static_cast<Piece>((source[index] ^ job.flip) - job.shift);
      }
    }
  };
  // Short runs go as whole vectors, whose excess the next runs write over.
  const auto overfill = [&](auto size) {
    if (job.overfills && job.count <= size && run == 0) {
      widen_runs(job.runs - 1 - size / smaller(job.source_step, job.destination_step), size);
    }
  };
  overfill(std::integral_constant<int64_t, 16>());
  overfill(std::integral_constant<int64_t, 32>());
  widen_runs(job.runs, job.count);
}

}  // namespace

void add_quantized(Kernels& kernels) {
  QuantizedKernels& quantized = kernels.quantized;
  quantized.multiply_pairs = multiply<Pairs<Dense>>;
  quantized.multiply_diagonal = multiply<Pairs<DiagonalBytes>>;
#ifdef GPUOPS_DOT_PRODUCTS
  quantized.multiply_quads = multiply<Quads>;
  for_each_constant<kStencilShapeCount>(
      [&](auto shape) { quantized.slide[shape()] = slide<SlidingQuads, shape()>; });
  quantized.quads_are_unsigned = !XSIMD_WITH_NEON64;
#endif
  quantized.multiply_scales = multiply_scales;
  quantized.widen[0] = widen<uint8_t>;
  quantized.widen[1] = widen<int16_t>;
  quantized.widen[2] = widen<int32_t>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
