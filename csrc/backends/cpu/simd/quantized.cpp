// Products of 8-bit integers. All sums are exact: no instruction that saturates is used.
#include "backends/cpu/simd/product.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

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
  GPUOPS_INLINE Requantize(const Product<int32_t>& product)
      : how_(product.requantization), columns_(product.columns) {}

  GPUOPS_INLINE void write(uint8_t* row, const Words (&sums)[Vectors]) const {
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
  static constexpr bool kHasShallowKernels = false;
  template <int Vectors>
  using Writer = Requantize<Vectors, true>;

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
  static constexpr bool kHasShallowKernels = true;
  template <int Vectors>
  using Writer = Requantize<Vectors, false>;

  static GPUOPS_INLINE Words multiply_add(Words a, Words b, Words sum) {
#if XSIMD_WITH_NEON64
    return vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
#else
    return _mm512_dpbusd_epi32(sum, a, b);
#endif
  }
};

// A vector's worth of channels, as bytes in memory and as four vectors of interleaved words.
class Block {
 public:
  static constexpr int64_t kChannels = kLanes<uint8_t>;

  GPUOPS_INLINE Block(const Stencil<int32_t>& job, int64_t block)
      : job_(job),
        first_(stencil_channel(block, kChannels, job.channels)),
        multipliers_(job.requantization.multipliers + block * kChannels),
        mask_(~uint64_t{0} >> (64 - smaller(job.channels, kChannels))) {}

  // Word i of vector v has channel i / 4 * 16 + v * 4 + i % 4 of each line.
  GPUOPS_INLINE void read(const uint8_t* const* lines, int64_t input, Words (&words)[4]) const {
    if (static_cast<uint64_t>(input) >= static_cast<uint64_t>(job_.inputs)) [[unlikely]] {
      words[0] = words[1] = words[2] = words[3] = Words(job_.padding);
      return;
    }
    const int64_t offset = opaque(input * job_.channels + first_);
    Vector<uint8_t> bytes[kStencilLines];
    GPUOPS_UNROLL
    for (int line = 0; line < kStencilLines; ++line) {
#if XSIMD_WITH_AVX512BW
      bytes[line] = _mm512_maskz_loadu_epi8(mask_, lines[line] + offset);
#else
      bytes[line] = load(lines[line] + offset);
#endif
    }
    if (job_.flip) {
      GPUOPS_UNROLL
      for (Vector<uint8_t>& line : bytes) {
        line ^= Vector<uint8_t>(job_.flip);
      }
    }
#if XSIMD_WITH_AVX512BW
    const __m512i pairs[2][2] = {
        {_mm512_unpacklo_epi8(bytes[0], bytes[1]), _mm512_unpacklo_epi8(bytes[2], bytes[3])},
        {_mm512_unpackhi_epi8(bytes[0], bytes[1]), _mm512_unpackhi_epi8(bytes[2], bytes[3])}};
    GPUOPS_UNROLL
    for (int half = 0; half < 2; ++half) {
      words[2 * half] = _mm512_unpacklo_epi16(pairs[half][0], pairs[half][1]);
      words[2 * half + 1] = _mm512_unpackhi_epi16(pairs[half][0], pairs[half][1]);
    }
#else
    const uint8x16x2_t pairs[2] = {vzipq_u8(bytes[0], bytes[1]), vzipq_u8(bytes[2], bytes[3])};
    GPUOPS_UNROLL
    for (int half = 0; half < 2; ++half) {
      const uint16x8x2_t quads = vzipq_u16(vreinterpretq_u16_u8(pairs[0].val[half]),
                                           vreinterpretq_u16_u8(pairs[1].val[half]));
      words[2 * half] = vreinterpretq_s32_u16(quads.val[0]);
      words[2 * half + 1] = vreinterpretq_s32_u16(quads.val[1]);
    }
#endif
  }

  GPUOPS_INLINE void write(uint8_t* y, const Words (&sums)[4]) const {
    const float* const multipliers = opaque(multipliers_);
    Words rounded[4];
    GPUOPS_UNROLL
    for (int part = 0; part < 4; ++part) {
      rounded[part] = scale_and_round<false>(sums[part], multipliers + part * kLanes<float>);
    }
#if XSIMD_WITH_AVX512BW
    _mm512_mask_storeu_epi8(y + first_, mask_, narrow<true>(rounded, job_.requantization));
#else
    store(y + first_, narrow<true>(rounded, job_.requantization));
#endif
  }

 private:
  const Stencil<int32_t>& job_;
  int64_t first_;
  const float* multipliers_;
  [[maybe_unused]] uint64_t mask_;  // Narrower vectors are always full.
};

// Each step takes a stride's worth of inputs, and adds them to the few outputs that are open.
// `Sets` is the number of sets of lines, or 0 if that is not known here.
template <int Shape, int Sets>
GPUOPS_FLATTEN void slide_block(const Stencil<int32_t>& given, int64_t block) {
  constexpr int kTaps = kStencilShapes[Shape].taps;
  constexpr int kStride = kStencilShapes[Shape].stride;
  constexpr int kOpen = (kTaps + kStride - 1) / kStride;
  constexpr int64_t lanes = kLanes<int32_t>;
  constexpr bool kHoldsWeights = Sets == 1 && kTaps <= 3;
  const Stencil<int32_t> job = given;  // A copy, which the stores cannot be thought to change.
  const int32_t* const w = job.w + block * job.w_vector;
  const Block access(job, block);
  const uint8_t* const first_lines[] = {job.x[0], job.x[1], job.x[2], job.x[3]};
  constexpr int kHeld = kHoldsWeights ? kTaps * 4 : 1;
  Words held[kHeld];
  GPUOPS_UNROLL
  for (int index = 0; index < kHeld; ++index) {
    held[index] = load(w + index * lanes);
  }

  Words sums[kOpen][4] = {};  // The newest output first.
  int64_t input = -job.before;
  // An output is written a turn late, by when its sums no longer hold up the processor's queue.
  for (int64_t done = -kOpen;; ++done) {
    if (done % 8 == 0) {
      job.lookahead->advance();
    }
    Words words[4];
    const auto read = [&](int64_t set) {
      access.read(Sets == 1 ? first_lines : job.x + set * kStencilLines, input, words);
    };
    read(0);
    if (done >= 0) [[likely]] {
      access.write(job.y + done * job.y_step, sums[kOpen - 1]);
      if (done + 1 == job.outputs) {
        return;
      }
    }
    const int32_t* const bias = opaque(job.bias + block * Block::kChannels);
    GPUOPS_UNROLL
    for (int part = 0; part < 4; ++part) {
      GPUOPS_UNROLL
      for (int age = kOpen - 1; age >= 0; --age) {
        sums[age][part] = age > 0 ? sums[age - 1][part] : load(bias + part * lanes);
      }
    }
    GPUOPS_UNROLL
    for (int phase = 0; phase < kStride; ++phase, ++input) {
      for (int64_t set = 0; set < (Sets ? Sets : job.lines); ++set) {
        if (phase > 0 || set > 0) {
          read(set);
        }
        const int32_t* const own = opaque(w + set * kTaps * 4 * lanes);
        GPUOPS_UNROLL
        for (int tap = phase; tap < kTaps; tap += kStride) {
          GPUOPS_UNROLL
          for (int part = 0; part < 4; ++part) {
            const int index = tap * 4 + part;
            Words& sum = sums[tap / kStride][part];
            sum = Quads::multiply_add(words[part],
                                      kHoldsWeights ? held[index] : load(own + index * lanes), sum);
          }
        }
      }
    }
  }
}

template <int Shape>
void slide(const Stencil<int32_t>& job) {
  for (int64_t block = 0; block * Block::kChannels < job.channels; ++block) {
    (job.lines == 1 ? slide_block<Shape, 1> : slide_block<Shape, 0>)(job, block);
  }
}
#endif

bool multiply_scales(float x, const float* w, float y, int64_t count, float* multipliers) {
  Vector<float> largest(0);
  for_each_vector<float>(count, [&](int64_t index, auto access) {
    // Finite, so that a sum of 0 stays 0.
    const Vector<float> multiplier = xsimd::min(x * access.load(w + index) / y,
                                                Vector<float>(std::numeric_limits<float>::max()));
    access.store(multipliers + index, multiplier);
    largest = xsimd::max(largest, multiplier);
  });
  return xsimd::all(largest < Vector<float>(1));
}

// The compiler vectorises this.
template <class Piece>
GPUOPS_INLINE void widen_run(const Widen& job, const uint8_t* __restrict source,
                             Piece* __restrict destination, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    destination[index] = static_cast<Piece>((source[index] ^ job.flip) - job.shift);
  }
}

template <class Piece>
void widen(const Widen& given) {
  const Widen job = given;  // A copy, which the stores cannot be thought to change.
  auto* const destination = static_cast<Piece*>(job.destination);
  int64_t run = 0;
  // Short runs go as whole vectors, whose excess the next runs write over.
  for_each_constant<2>([&](auto index) {
    constexpr int64_t kSize = 16 << index();
    if (job.overfills && job.count < kSize && run == 0) {
      const int64_t step = smaller(job.source_step, job.destination_step);
      for (int64_t room = (job.runs - 1) * step + job.count; room >= kSize; room -= step, ++run) {
        Piece pieces[kSize];
        widen_run(job, job.source + run * job.source_step, pieces, kSize);
        std::memcpy(destination + run * job.destination_step, pieces, sizeof pieces);
      }
    }
  });
  for (; run < job.runs; ++run) {
    widen_run(job, job.source + run * job.source_step, destination + run * job.destination_step,
              job.count);
  }
}

}  // namespace

void add_quantized(Kernels& kernels) {
  QuantizedKernels& quantized = kernels.quantized;
  quantized.multiply_pairs = multiply<Pairs<Dense>>;
  quantized.multiply_diagonal = multiply<Pairs<DiagonalBytes>>;
#ifdef GPUOPS_DOT_PRODUCTS
  quantized.multiply_quads = multiply<Quads>;
  for_each_constant<kStencilShapeCount>(
      [&](auto shape) { quantized.slide[shape()] = slide<shape()>; });
  quantized.quads_are_unsigned = !XSIMD_WITH_NEON64;
#endif
  quantized.multiply_scales = multiply_scales;
  quantized.widen[0] = widen<uint8_t>;
  quantized.widen[1] = widen<int16_t>;
  quantized.widen[2] = widen<int32_t>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
