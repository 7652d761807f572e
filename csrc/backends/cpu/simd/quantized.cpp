// Products of 8-bit integers.
#include "backends/cpu/simd/product.h"
#include "backends/cpu/simd/words.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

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
  static constexpr int kRowsOfPanel = 6;
  static constexpr bool kHasShallowKernels = false;
  template <int Vectors>
  using Writer = Requantize<Vectors, true>;

  static GPUOPS_INLINE Words multiply_add(Words a, Words b, Words sum) {
    return add_pair_products(a, b, sum);
  }
};

#if defined(GPUOPS_DOT_PRODUCTS) || XSIMD_WITH_AVX2
struct Quads : Dense {
  static constexpr int kRowsOfPanel = kRegisters == 16 ? 5 : 6;  // AVX2 needs one for a constant.
  static constexpr bool kHasShallowKernels = true;
  template <int Vectors>
  using Writer = Requantize<Vectors, false>;

  static GPUOPS_INLINE Words multiply_add(Words a, Words b, Words sum) {
    return add_dot_products(a, b, sum);
  }
};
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
bool all_within(const uint8_t* bytes, int64_t count, uint8_t lowest, uint8_t range) {
  constexpr int64_t kRun = 4096;
  uint8_t most = 0;
  for (int64_t start = 0; start < count && most <= range; start += kRun) {
    for (int64_t index = start, end = smaller(start + kRun, count); index < end; ++index) {
      const auto distance = static_cast<uint8_t>(bytes[index] - lowest);
      most = distance > most ? distance : most;
    }
  }
  return most <= range;
}

// And this.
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
  // Longer ones end with a block that overlaps the one before.
  constexpr int64_t kBlock = 32;
  for (; job.count >= kBlock && job.count < 32 * kBlock && run < job.runs; ++run) {
    for (int64_t index = 0; index < job.count; index += kBlock) {
      const int64_t start = smaller(index, job.count - kBlock);
      widen_run(job, job.source + run * job.source_step + start,
                destination + run * job.destination_step + start, kBlock);
    }
  }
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
#elif XSIMD_WITH_AVX2
  quantized.multiply_small_quads = multiply<Quads>;
#endif
  add_quantized_stencil(kernels);
  quantized.quads_are_unsigned = !XSIMD_WITH_NEON64;
  quantized.all_within = all_within;
  quantized.multiply_scales = multiply_scales;
  quantized.widen[0] = widen<uint8_t>;
  quantized.widen[1] = widen<int16_t>;
  quantized.widen[2] = widen<int32_t>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
