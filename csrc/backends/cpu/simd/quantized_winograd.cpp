// The transforms of F(2x2, 3x3) for 8-bit convolution. They only add and subtract.
#include "backends/cpu/simd/words.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

using Halves = Vector<int16_t>;

GPUOPS_INLINE Halves load_bytes(const uint8_t* bytes) {
#if XSIMD_WITH_AVX512BW
  return _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes)));
#elif XSIMD_WITH_AVX2
  return _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
#elif XSIMD_WITH_NEON64
  return vreinterpretq_s16_u16(vmovl_u8(vld1_u8(bytes)));
#else
  return _mm_unpacklo_epi8(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)),
                           _mm_setzero_si128());
#endif
}

GPUOPS_INLINE Halves input_point(int point, Halves a, Halves b, Halves c, Halves d) {
  return point == 0 ? a - c : point == 1 ? b + c : point == 2 ? c - b : b - d;
}

GPUOPS_INLINE Words output_cell(int cell, Words a, Words b, Words c, Words d) {
  return cell == 0 ? a + b + c : b - c - d;
}

template <bool Clipped>
GPUOPS_INLINE void enter_vector(const ByteTile& tile, int64_t channel) {
  Halves half[4][4];
  GPUOPS_UNROLL
  for (int row = 0; row < 4; ++row) {
    Halves line[4];
    GPUOPS_UNROLL
    for (int column = 0; column < 4; ++column) {
      const bool exists = !Clipped || (row >= tile.first_row && row < tile.end_row &&
                                       column >= tile.first_column && column < tile.end_column);
      const int64_t offset = channel + (row - tile.first_row) * tile.row_stride +
                             (column - tile.first_column) * tile.column_stride;
      line[column] =
          exists ? (load_bytes(tile.spatial + offset) ^ Halves(tile.flip)) - Halves(tile.shift)
                 : Halves(0);
    }
    GPUOPS_UNROLL
    for (int point = 0; point < 4; ++point) {
      half[point][row] = input_point(point, line[0], line[1], line[2], line[3]);
    }
  }
  uint8_t* destination = tile.transformed + channel * sizeof(int16_t);
  GPUOPS_UNROLL
  for (int point = 0; point < 16; ++point, destination += tile.point_stride) {
    const Halves(&line)[4] = half[point / 4];
    store(reinterpret_cast<int16_t*>(destination),
          input_point(point % 4, line[0], line[1], line[2], line[3]));
  }
}

void enter(const ByteTile& given) {
  const ByteTile tile = given;  // A copy, which the stores cannot be thought to change.
  const bool is_whole = tile.end_row - tile.first_row + tile.end_column - tile.first_column == 8;
  for (int64_t vector = 0; vector * kLanes<int16_t> < tile.channels; ++vector) {
    const int64_t channel = stencil_channel(vector, kLanes<int16_t>, tile.channels);
    is_whole ? enter_vector<false>(tile, channel) : enter_vector<true>(tile, channel);
  }
}

void leave(const ByteTile& given) {
  constexpr int kVectors = 4;
  const ByteTile tile = given;
  Words sums[2][2][kVectors];
  GPUOPS_UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    const int64_t channel = vector * kLanes<int32_t> < tile.channels ? vector * kLanes<int32_t> : 0;
    const uint8_t* source = tile.transformed + channel * sizeof(int32_t);
    Words half[2][4];
    GPUOPS_UNROLL
    for (int column = 0; column < 4; ++column) {
      Words line[4];
      GPUOPS_UNROLL
      for (int row = 0; row < 4; ++row, source += tile.point_stride) {
        line[row] = load(reinterpret_cast<const int32_t*>(source));
      }
      half[0][column] = output_cell(0, line[0], line[1], line[2], line[3]);
      half[1][column] = output_cell(1, line[0], line[1], line[2], line[3]);
    }
    const Words bias = load(tile.offsets + channel);
    GPUOPS_UNROLL
    for (int cell = 0; cell < 4; ++cell) {
      const Words(&line)[4] = half[cell / 2];
      sums[cell / 2][cell % 2][vector] =
          (output_cell(cell % 2, line[0], line[1], line[2], line[3]) >> 2) + bias;
    }
  }
  const Requantize<kVectors, true> writer(tile.requantization, tile.channels);
  GPUOPS_UNROLL
  for (int cell = 0; cell < 4; ++cell) {
    if (const int row = cell / 2, column = cell % 2;
        row < tile.end_row && column < tile.end_column) {
      writer.write(tile.spatial + row * tile.row_stride + column * tile.column_stride,
                   sums[row][column]);
    }
  }
}

}  // namespace

void add_quantized_winograd(Kernels& kernels) {
  kernels.quantized.enter_tile = enter;
  kernels.quantized.leave_tile = leave;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
