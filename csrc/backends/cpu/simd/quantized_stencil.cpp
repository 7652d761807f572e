// Stencils of 8-bit integers, for processors that have dot products or at least AVX2.
#include "backends/cpu/simd/words.h"

namespace gpuops::cpu::GPUOPS_ISA {
#if defined(GPUOPS_DOT_PRODUCTS) || XSIMD_WITH_AVX2
namespace {

// Four lines of an input or of the weights, as bytes or else as two pairs of 16 bits.
#ifdef GPUOPS_DOT_PRODUCTS
constexpr int kQuadWords = 1;

GPUOPS_INLINE Words add_products(Words x, const Words (&w)[1], Words sum) {
  return add_dot_products(x, w[0], sum);
}
#else
constexpr int kQuadWords = 2;

GPUOPS_INLINE Words add_products(Words x, const Words (&w)[2], Words sum) {
  const auto halves = xsimd::bitwise_cast<uint16_t>(x);
  sum = add_pair_products(xsimd::bitwise_cast<int32_t>(halves & Vector<uint16_t>(0xff)), w[0], sum);
  return add_pair_products(xsimd::bitwise_cast<int32_t>(halves >> 8), w[1], sum);
}
#endif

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
#elif XSIMD_WITH_AVX2
    const __m256i pairs[2][2] = {
        {_mm256_unpacklo_epi8(bytes[0], bytes[1]), _mm256_unpacklo_epi8(bytes[2], bytes[3])},
        {_mm256_unpackhi_epi8(bytes[0], bytes[1]), _mm256_unpackhi_epi8(bytes[2], bytes[3])}};
    GPUOPS_UNROLL
    for (int half = 0; half < 2; ++half) {
      words[2 * half] = _mm256_unpacklo_epi16(pairs[half][0], pairs[half][1]);
      words[2 * half + 1] = _mm256_unpackhi_epi16(pairs[half][0], pairs[half][1]);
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
  constexpr bool kHoldsWeights = Sets == 1 && kTaps <= 3 && kQuadWords == 1;
  const Stencil<int32_t> job = given;  // A copy, which the stores cannot be thought to change.
  const int32_t* const w = job.w + block * job.w_vector * kQuadWords;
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
        const int32_t* const own = opaque(w + set * kTaps * 4 * kQuadWords * lanes);
        GPUOPS_UNROLL
        for (int tap = phase; tap < kTaps; tap += kStride) {
          GPUOPS_UNROLL
          for (int part = 0; part < 4; ++part) {
            const int index = tap * 4 + part;
            Words& sum = sums[tap / kStride][part];
            Words weights[kQuadWords];
            GPUOPS_UNROLL
            for (int word = 0; word < kQuadWords; ++word) {
              weights[word] =
                  kHoldsWeights ? held[index] : load(own + (index * kQuadWords + word) * lanes);
            }
            sum = add_products(words[part], weights, sum);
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

}  // namespace

void add_quantized_stencil(Kernels& kernels) {
  kernels.quantized.stencil_words = kQuadWords;
  for_each_constant<kStencilShapeCount>(
      [&](auto shape) { kernels.quantized.slide[shape()] = slide<shape()>; });
}
#else
void add_quantized_stencil(Kernels&) {}
#endif

}  // namespace gpuops::cpu::GPUOPS_ISA
