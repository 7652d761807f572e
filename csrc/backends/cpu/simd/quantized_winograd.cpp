// The transforms of F(2x2, 3x3) and F(4x4, 3x3) for 8-bit convolution, in integers that may wrap.
// Their points are whole numbers, unlike those in winograd.cpp.
#include "backends/cpu/simd/math.h"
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

GPUOPS_INLINE Halves input_point(int point, const Halves (&d)[4]) {
  return point == 0   ? d[0] - d[2]
         : point == 1 ? d[1] + d[2]
         : point == 2 ? d[2] - d[1]
                      : d[1] - d[3];
}

GPUOPS_INLINE Halves input_point(int point, const Halves (&d)[6]) {
  if (point == 0 || point == 5) {
    const int first = point / 5;
    return ((d[first] - d[first + 2]) << 2) + (d[first + 4] - d[first + 2]);
  }
  const Halves even = point < 3 ? d[4] - (d[2] << 2) : d[4] - d[2];
  const Halves odd = point < 3 ? d[3] - (d[1] << 2) : (d[3] - d[1]) + (d[3] - d[1]);
  return point % 2 ? even + odd : even - odd;
}

template <int Points>
GPUOPS_INLINE Halves weight_point(int point, Halves a, Halves b, Halves c) {
  if (point == 0 || point == Points - 1) {
    return (point == 0 ? a : c) * Halves(Points == 4 ? 2 : 6);
  }
  const Halves odd = point % 2 ? b : -b;
  return Points == 4 ? a + odd + c
         : point < 3 ? (a + odd + c) * Halves(-4)
                     : a + odd + odd + (c << 2);
}

// Twice too large.
GPUOPS_INLINE Words output_cell(int cell, const Words (&m)[4]) {
  return cell == 0 ? m[0] + m[1] + m[2] : m[1] - m[2] - m[3];
}

// 24 times too large. The weights' last point lacks a factor of 4, which 16 bits could not hold.
GPUOPS_INLINE Words output_cell(int cell, const Words (&m)[6]) {
  const Words near = cell % 2 ? m[1] - m[2] : m[1] + m[2];
  const Words far = cell % 2 ? m[3] - m[4] : m[3] + m[4];
  return cell == 0   ? near + far + m[0]
         : cell == 3 ? near + ((far + far + m[5]) << 2)
                     : near + (far << cell);
}

// Undoes that along both axes. An odd factor has an inverse modulo 2^32, but each 2 costs a bit.
template <int Outputs>
GPUOPS_INLINE Words unscale(Words sum) {
  constexpr int32_t kNinth = 954437177;
  static_assert(9u * kNinth == 1);
  return Outputs == 2 ? sum >> 2 : product(sum, Words(kNinth)) >> 6;
}

template <int Points>
WeightTotals enter_weights(const int16_t* taps, int16_t* points, int64_t channels) {
  for (int64_t vector = 0; vector * kLanes<int16_t> < channels; ++vector) {
    const int64_t channel = stencil_channel(vector, kLanes<int16_t>, channels);
    const auto tap = [&](int index) { return load(taps + index * channels + channel); };
    int16_t* destination = points + channel;
    GPUOPS_UNROLL
    for (int column = 0; column < Points; ++column) {
      const auto half = [&](int row) {
        return weight_point<Points>(column, tap(3 * row), tap(3 * row + 1), tap(3 * row + 2));
      };
      const Halves top = half(0), middle = half(1), bottom = half(2);
      GPUOPS_UNROLL
      for (int row = 0; row < Points; ++row, destination = opaque(destination + channels)) {
        store(destination, weight_point<Points>(row, top, middle, bottom));
      }
    }
  }
  WeightTotals totals;
  for (int64_t index = 0; index < 9 * channels; ++index) {  // The compiler vectorises this.
    totals.values += taps[index];
    totals.sizes += taps[index] < 0 ? -taps[index] : taps[index];
  }
  return totals;
}

template <int Points, bool Clipped>
GPUOPS_INLINE void enter_vector(const ByteTile& tile, int64_t channel) {
  Halves half[Points][Points];
  GPUOPS_UNROLL
  for (int row = 0; row < Points; ++row) {
    const int64_t start = opaque(channel + (row - tile.first_row) * tile.row_stride);
    Halves line[Points];
    GPUOPS_UNROLL
    for (int column = 0; column < Points; ++column) {
      const bool exists = !Clipped || (row >= tile.first_row && row < tile.end_row &&
                                       column >= tile.first_column && column < tile.end_column);
      const int64_t offset =
          start + (column - (Clipped ? tile.first_column : 0)) * tile.column_stride;
      line[column] =
          exists ? (load_bytes(tile.spatial + offset) ^ Halves(tile.flip)) - Halves(tile.shift)
                 : Halves(0);
    }
    GPUOPS_UNROLL
    for (int point = 0; point < Points; ++point) {
      half[point][row] = input_point(point, line);
    }
  }
  uint8_t* destination = tile.transformed + channel * sizeof(int16_t);
  GPUOPS_UNROLL
  for (int column = 0; column < Points; ++column) {
    GPUOPS_UNROLL
    for (int row = 0; row < Points; ++row, destination = opaque(destination + tile.point_stride)) {
      store(reinterpret_cast<int16_t*>(destination), input_point(row, half[column]));
    }
  }
}

template <int Points>
void enter(const ByteTile& given) {
  const ByteTile tile = given;  // A copy, which the stores cannot be thought to change.
  const bool is_whole =
      tile.end_row - tile.first_row + tile.end_column - tile.first_column == 2 * Points;
  for (int64_t vector = 0; vector * kLanes<int16_t> < tile.channels; ++vector) {
    const int64_t channel = stencil_channel(vector, kLanes<int16_t>, tile.channels);
    is_whole ? enter_vector<Points, false>(tile, channel)
             : enter_vector<Points, true>(tile, channel);
  }
}

template <int Points>
void leave(const ByteTile& given) {
  constexpr int kOutputs = Points - 2;
  constexpr int kVectors = 4;
  const ByteTile tile = given;
  Words sums[kOutputs][kOutputs][kVectors];
  for (int vector = 0; vector < kVectors; ++vector) {
    const int64_t channel = vector * kLanes<int32_t> < tile.channels ? vector * kLanes<int32_t> : 0;
    const uint8_t* source = tile.transformed + channel * sizeof(int32_t);
    Words half[kOutputs][Points];
    GPUOPS_UNROLL
    for (int column = 0; column < Points; ++column) {
      Words line[Points];
      GPUOPS_UNROLL
      for (int row = 0; row < Points; ++row, source = opaque(source + tile.point_stride)) {
        line[row] = load(reinterpret_cast<const int32_t*>(source));
      }
      GPUOPS_UNROLL
      for (int row = 0; row < kOutputs; ++row) {
        half[row][column] = output_cell(row, line);
      }
    }
    const Words bias = load(tile.offsets + channel);
    GPUOPS_UNROLL
    for (int cell = 0; cell < kOutputs * kOutputs; ++cell) {
      sums[cell / kOutputs][cell % kOutputs][vector] =
          unscale<kOutputs>(output_cell(cell % kOutputs, half[cell / kOutputs])) + bias;
    }
  }
  const Requantize<kVectors, true> writer(tile.requantization, tile.channels);
  for (int row = 0; row < tile.end_row; ++row) {
    for (int column = 0; column < tile.end_column; ++column) {
      writer.write(tile.spatial + row * tile.row_stride + column * tile.column_stride,
                   sums[row][column]);
    }
  }
}

}  // namespace

void add_quantized_winograd(Kernels& kernels) {
  for_each_constant<2>([&](auto shape) {
    kernels.quantized.enter_weights[shape()] = enter_weights<kWinogradShapes[shape()].points()>;
    kernels.quantized.enter_tile[shape()] = enter<kWinogradShapes[shape()].points()>;
    kernels.quantized.leave_tile[shape()] = leave<kWinogradShapes[shape()].points()>;
  });
}

}  // namespace gpuops::cpu::GPUOPS_ISA
