// The vector type of the instruction set that is being compiled, and the few operations on it that
// xsimd lacks. The build defines GPUOPS_ISA as a namespace of this instruction set's own.
#pragma once

#include <cstring>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "backends/cpu/simd/kernels.h"

#ifdef _MSC_VER
#define GPUOPS_INLINE __forceinline
#define GPUOPS_UNROLL
#define GPUOPS_FLATTEN
#else
#define GPUOPS_INLINE inline __attribute__((always_inline))
#define GPUOPS_FLATTEN __attribute__((flatten))
#define GPUOPS_UNROLL _Pragma("GCC unroll 32")
#endif

#if XSIMD_WITH_NEON64
// For floats, xsimd 14 keeps 32-bit Arm's approximations, which are inexact and give NaN for
// infinities. These also serve its own functions, such as tanh.
namespace xsimd::kernel {

template <>
inline batch<float, neon64> div<neon64>(const batch<float, neon64>& a,
                                        const batch<float, neon64>& b,
                                        requires_arch<neon>) noexcept {
  return vdivq_f32(a, b);
}

template <>
inline batch<float, neon64> sqrt<neon64>(const batch<float, neon64>& x,
                                         requires_arch<neon>) noexcept {
  return vsqrtq_f32(x);
}

}  // namespace xsimd::kernel
#endif

namespace gpuops::cpu::GPUOPS_ISA {

#if XSIMD_WITH_AVX512BW
using Arch = xsimd::avx512bw;
#elif XSIMD_WITH_AVX2
using Arch = xsimd::fma3<xsimd::avx2>;
#elif XSIMD_WITH_NEON64
using Arch = xsimd::neon64;
#else
using Arch = xsimd::sse2;
#endif

// With 16 bytes.
using NarrowArch = std::conditional_t<XSIMD_WITH_NEON64, xsimd::neon64, xsimd::sse2>;

inline constexpr int kRegisters = XSIMD_WITH_AVX512BW || XSIMD_WITH_NEON64 ? 32 : 16;
inline constexpr int kPanelVectors = kRegisters / 8;

template <class T>
using Vector = xsimd::batch<T, Arch>;

template <class T>
inline constexpr int64_t kLanes = Vector<T>::size;

// Loads and stores whole vectors.
struct Whole {
  template <class T>
  GPUOPS_INLINE Vector<T> load(const T* source) const {
    return Vector<T>::load_unaligned(source);
  }

  template <class T>
  GPUOPS_INLINE void store(T* destination, Vector<T> value) const {
    value.store_unaligned(destination);
  }
};

// Loads and stores the first `count` lanes, of 4 or 8 bytes each. The others load as zero.
struct Part {
  int64_t count;

  template <class T>
  GPUOPS_INLINE Vector<T> load(const T* source) const {
#if XSIMD_WITH_AVX512BW
    return xsimd::bitwise_cast<T>(Vector<int32_t>(_mm512_maskz_loadu_epi32(mask<T>(), source)));
#elif XSIMD_WITH_AVX2
    return xsimd::bitwise_cast<T>(
        Vector<int32_t>(_mm256_maskload_epi32(reinterpret_cast<const int*>(source), mask<T>())));
#else
    T lanes[kLanes<T>] = {};
    copy(source, lanes);
    return Whole().load(lanes);
#endif
  }

  template <class T>
  GPUOPS_INLINE void store(T* destination, Vector<T> value) const {
#if XSIMD_WITH_AVX512BW
    _mm512_mask_storeu_epi32(destination, mask<T>(), xsimd::bitwise_cast<int32_t>(value));
#elif XSIMD_WITH_AVX2
    // A masked store is slower than these on AMD processors up to Zen 3.
    const __m256i words = xsimd::bitwise_cast<int32_t>(value);
    const int64_t bytes = count * int64_t{sizeof(T)};
    auto* const to = reinterpret_cast<char*>(destination);
    __m128i rest = _mm256_castsi256_si128(words);
    if (bytes >= 16) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to), rest);
      rest = _mm256_extracti128_si256(words, 1);
      if (bytes == 32) {
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + 16), rest);
      }
    }
    if (bytes & 8) {
      _mm_storeu_si64(to + (bytes & 16), rest);
      rest = _mm_unpackhi_epi64(rest, rest);
    }
    if (bytes & 4) {
      _mm_storeu_si32(to + (bytes & 24), rest);
    }
#else
    T lanes[kLanes<T>];
    Whole().store(lanes, value);
    copy(lanes, destination);
#endif
  }

 private:
#if XSIMD_WITH_AVX512BW
  template <class T>
  GPUOPS_INLINE __mmask16 mask() const {
    return static_cast<__mmask16>((1u << (count * sizeof(T) / 4)) - 1);
  }
#elif XSIMD_WITH_AVX2
  template <class T>
  GPUOPS_INLINE __m256i mask() const {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count * sizeof(T) / 4)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
#else
  template <class T>
  GPUOPS_INLINE void copy(const T* source, T* destination) const {
    GPUOPS_UNROLL
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
      if (lane < count) {
        std::memcpy(destination + lane, source + lane, sizeof(T));
      }
    }
  }
#endif
};

template <class T>
GPUOPS_INLINE Vector<T> load(const T* source) {
  return Whole().load(source);
}

template <class T>
GPUOPS_INLINE void store(T* destination, Vector<T> value) {
  Whole().store(destination, value);
}

// Calls `body(index, access)` for each vector of `count` elements. `access` is a Whole or a Part.
template <class T, class Body>
GPUOPS_INLINE GPUOPS_FLATTEN void for_each_vector(int64_t count, Body body) {
  int64_t index = 0;
  for (; index + kLanes<T> <= count; index += kLanes<T>) {
    body(index, Whole());
  }
  if (index < count) {
    body(index, Part{count - index});
  }
}

template <class T>
inline constexpr T kLaneNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// `value` in the lanes that `access` covers, and `other` in the rest.
template <class T>
GPUOPS_INLINE Vector<T> or_else(Whole, Vector<T> value, Vector<T>) {
  return value;
}

template <class T>
GPUOPS_INLINE Vector<T> or_else(Part access, Vector<T> value, Vector<T> other) {
  return xsimd::select(load(kLaneNumbers<T>) < Vector<T>(static_cast<T>(access.count)), value,
                       other);
}

// Calls `body(std::integral_constant<int, i>())` for each i below Count.
template <int Count, class Body>
GPUOPS_INLINE void for_each_constant(Body body) {
  [&]<int... Index>(std::integer_sequence<int, Index...>) {
    (body(std::integral_constant<int, Index>()), ...);
  }(std::make_integer_sequence<int, Count>());
}

GPUOPS_INLINE int64_t smaller(int64_t a, int64_t b) {
  return a < b ? a : b;
}

// Keeps what depends on a value inside its loop. The compiler would work it all out first, and
// spill it.
template <class Scalar>
GPUOPS_INLINE Scalar opaque(Scalar value) {
#ifdef __GNUC__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// Each file fills in its part of the table.
void add_copy(Kernels& kernels);
void add_ctc(Kernels& kernels);
void add_elementwise(Kernels& kernels);
void add_fold(Kernels& kernels);
void add_gemm(Kernels& kernels);
void add_phrases(Kernels& kernels);
void add_pool(Kernels& kernels);
void add_quantized(Kernels& kernels);
void add_quantized_stencil(Kernels& kernels);
void add_quantized_winograd(Kernels& kernels);
void add_rnn(Kernels& kernels);
void add_rows(Kernels& kernels);
void add_stencil(Kernels& kernels);
void add_winograd(Kernels& kernels);

}  // namespace gpuops::cpu::GPUOPS_ISA
