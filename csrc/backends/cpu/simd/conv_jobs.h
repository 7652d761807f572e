// What the kernels behind matrix products and convolutions are asked to do.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/cpu/simd/lookahead.h"

namespace gpuops::cpu {

// Element i lies at table[i], or at i * step if there is no table.
struct Offsets {
  const int64_t* table = nullptr;
  int64_t step = 0;
};

// How an integer sum becomes a byte: it is scaled, rounded, shifted, saturated to uint8, and
// flipped.
struct Requantization {
  const float* multipliers = nullptr;  // By channel. Read in whole vectors.
  int16_t shift = 0;
  uint8_t flip = 0;
};

// The one matrix micro-kernel:
//
//   c[c_rows[m] + n] = bias[n] + sum over s < segments, k < depth of
//       a[a_rows[m] + a_segments[s] + k * a_step] * b[b_segments[s] + k * b_step + n]
//
// A matrix product has one segment. A convolution has one for each tap of its kernel, and reads its
// image in place through the offsets. The diagonal form adds n to the index into a, which makes it
// a depthwise convolution.
//
// `columns` is at most one panel. Rows of b, and in the diagonal form of a, are read in whole
// vectors.
template <class T>
struct Product {
  using Result = std::conditional_t<std::is_integral_v<T>, uint8_t, T>;

  int64_t rows = 0;
  int64_t columns = 0;
  int64_t segments = 1;
  int64_t depth = 0;

  const T* a = nullptr;
  Offsets a_rows;
  Offsets a_segments;
  int64_t a_step = 1;

  const T* b = nullptr;
  Offsets b_segments;
  int64_t b_step = 0;

  Result* c = nullptr;
  Offsets c_rows;
  const T* bias = nullptr;  // May be null.
  bool accumulate = false;  // Floats only: adds to c.

  // Integers only. Without multipliers, products of pairs write whole vectors of their sums.
  Requantization requantization;

  Lookahead* lookahead = nullptr;  // Advanced once for each tile of 5 to 8 rows.
};

template <class T>
using Multiply = void (*)(const Product<T>&);

// The taps and the stride of a Stencil along its line.
struct StencilShape {
  int taps;
  int stride;
  constexpr bool takes_groups() const { return taps <= 3; }
};
inline constexpr StencilShape kStencilShapes[] = {{1, 1}, {2, 1}, {3, 1}, {4, 1},
                                                  {5, 1}, {7, 1}, {3, 2}, {5, 2}};
inline constexpr int kStencilShapeCount = 8;
// The most outputs that a kernel takes at once. Half as many, too, divide the usual image sizes.
inline constexpr int kStencilRun = 14;
inline constexpr int kStencilLines = 4;

// Whether a group is one channel, part of a vector, or whole vectors.
enum class Grouping { None, Narrow, Wide };

// Where a vector of channels starts. The last overlaps the one before, so that all are whole.
constexpr int64_t stencil_channel(int64_t vector, int64_t lanes, int64_t channels) {
  return (vector + 1) * lanes <= channels || vector == 0 ? vector * lanes : channels - lanes;
}

// One line of a convolution whose channels mix only within small groups:
//
//   y[o * y_step + c] = bias[c] + sum over l < lines, t < taps, m < group of
//       x[l][(o * stride + t - before) * channels + c - c % group + m] *
//       w[c / lanes * w_vector + w_lines[l] + t * w_tap + m * lanes + c % lanes]
//
// Cells outside a line's `inputs` are padding. The gradient reads y, and adds to w.
template <class T>
struct Stencil {
  using Element = typename Product<T>::Result;

  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t before = 0;
  int64_t channels = 0;  // At least 16.
  int64_t group = 1;     // A power of two.
  int64_t lines = 0;

  const Element* const* x = nullptr;
  T* w = nullptr;
  const int64_t* w_lines = nullptr;
  int64_t w_tap = 0;
  int64_t w_vector = 0;
  Element* y = nullptr;
  int64_t y_step = 0;
  const T* bias = nullptr;  // May be null.
  // Integers only. A word holds a channel of kStencilLines lines, each byte XORed with `flip`, and
  // `lines` counts those sets. The weights, bias and multipliers have the order of the words.
  uint8_t flip = 0;
  T padding = 0;
  Requantization requantization;

  Lookahead* lookahead = nullptr;  // Advanced once for each run and vector of channels.
};

template <class T>
using Slide = void (*)(const Stencil<T>&);

// Moves one tile into Winograd's domain or out of it, for `channels` adjacent channels. Of the
// spatial tile only the given rows and columns exist: the rest read as zero, and are not written.
template <class T>
struct WinogradTile {
  T* spatial;  // The first cell that exists.
  int64_t row_stride;
  int64_t column_stride;
  int first_row;
  int end_row;
  int first_column;
  int end_column;
  T* transformed;  // Read and written in whole vectors.
  int64_t point_stride;
  int64_t channels;
  const T* bias = nullptr;  // These two are for the way out.
  bool accumulate = false;
};

// F(outputs, taps) along each axis.
struct WinogradShape {
  int outputs;
  int taps;
  constexpr int points() const { return outputs + taps - 1; }
};
inline constexpr WinogradShape kWinogradShapes[] = {{2, 3}, {4, 3}, {2, 5}, {4, 5}};
inline constexpr int kWinogradShapeCount = 4;

// 8-bit convolution works on 32-bit words of several channels. Bytes become the parts of a word as
// (byte ^ flip) - shift. Where the parts are bytes, the shift is 0 or 128.
struct Widen {
  const uint8_t* source;
  void* destination;
  int64_t count;
  uint8_t flip;
  int32_t shift;
  int64_t runs = 1;  // Of `count` bytes each.
  int64_t source_step = 0;
  int64_t destination_step = 0;  // In parts.
  bool overfills = false;        // Whether all that lies between the runs may be written to.
};

// Winograd in integers, between bytes and either 16-bit inputs or 32-bit sums. All strides are in
// bytes. The way in takes at least a vector of 16-bit channels.
struct ByteTile : WinogradTile<uint8_t> {
  uint8_t flip = 0;  // These two are for the way in, as in Widen.
  int16_t shift = 0;
  const int32_t* offsets = nullptr;  // The bias.
  Requantization requantization;
};

}  // namespace gpuops::cpu
