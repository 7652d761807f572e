// The innermost loops of the CPU back end, as a table of functions.
//
// The files in this folder are compiled once for each instruction set. They hold plain loops over
// plain data: no threads, no allocation and no containers. Blocking and threading are compiled
// once, in the folder above, and reach these loops only through the table.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/cpu/simd/conv_jobs.h"
#include "backends/cpu/simd/phrases.h"
#include "core/dtype.h"
#include "ops/cell.h"
#include "ops/function.h"

namespace gpuops::cpu {

// A rectangle of elements. Strides are in elements.
struct TileCopy {
  const void* source;
  int64_t source_row;
  int64_t source_column;
  void* destination;
  int64_t destination_row;
  int64_t destination_column;
  int64_t rows;
  int64_t columns;
};

// An argument of an elementwise function. Element i is data[i & mask], so with a mask of 0 one
// vector stands for all of them.
struct MapArgument {
  const void* data;
  int64_t mask;
};

// A chain takes kChainBlock elements at a time through a run of cheap functions, whose results pass
// from one to the next in registers.
inline constexpr int64_t kChainBlock = 256;

// Where a chain or a phrase finds the block that starts at element `start` of a tile.
enum class Reach : uint8_t {
  Block,  // Always at 0: one number repeated, or a result that the block's later links need.
  Tile,   // At `start`.
  Row,  // At `start % columns`. One row is repeated until a block can be read from anywhere in it.
  Column,  // One number for each row. Only a phrase that goes by rows can use this.
};

struct TileArray {
  void* data;
  Reach reach;
};

struct Link {
  Function function;
  int carried;   // Which argument is the result of the link before, or -1.
  bool fetches;  // Whether it advances the Lookahead.
  TileArray arguments[3];
  TileArray result;  // Null if only the next link needs it.
};

// Block by block, sums are added to their results. Row by row, they are written to a Column, and
// of a small argument only each row's first element is read.
struct PhraseArrays {
  TileArray arguments[phrases::kArguments];
  TileArray results[2];
};

constexpr bool is_chainable(Function function) {
  return function == Function::Divide || function == Function::Round ||
         function == Function::Sqrt ||
         (!needs_floats(function) && function != Function::Power && function != Function::Hash);
}

// Folds a dense tile into `totals`, which has one entry for each row and column that is kept.
struct Fold {
  const void* tile;
  int64_t rows;
  int64_t columns;
  bool over_rows;
  bool over_columns;
  void* totals;
};

// The three types in which arithmetic is done. Comparisons give 0 or 1 in the same type.
inline constexpr int kLaneTypes = 3;
constexpr int lane_index(DType dtype) {
  return dtype == DType::Int64 ? 2 : dtype == DType::Float64;
}

template <class Float>
inline constexpr int kLaneOf = std::is_same_v<Float, double>;

// Pooling over a run of channels-last pixels whose windows have the same taps.
template <class T>
struct PoolRun {
  int64_t pixels;
  int64_t channels;
  const int64_t* taps;  // Offsets into x.
  int64_t tap_count;
  int64_t x_step;
  const T* x;
  T* y;        // The gradient reads dy here.
  T* choices;  // The tap that won, in y's layout. If null, the gradient reads x instead.
  T* dx;       // Added to.
};

inline constexpr int64_t kFewestPooledBytes = 16;  // The channels that 8-bit pooling needs.

// Dense rows, for softmax, layer norm and argmax. Each kernel uses only what it needs.
template <class T>
struct Rows {
  int64_t rows;
  int64_t columns;
  const T* x;  // For softmax's gradient, y.
  const T* dy;
  T* result;
  const T* scale;
  const T* bias;
  T* mean;
  T* variance;
  T eps;
  int64_t* positions;
  T* parameter_sums = nullptr;  // The gradients of scale and then of bias are added to these.
};

template <class T>
struct RowKernels {
  using Kernel = void (*)(const Rows<T>&);
  Kernel softmax[2];  // Plain, and its logarithm.
  Kernel softmax_grad[2];
  Kernel layer_norm;
  Kernel layer_norm_grad;
  Kernel argmax;
};

// A few units of a few samples, for one time step. Unless it says otherwise, each pointer is to
// rows of `hidden` elements.
template <class T>
struct CellStep {
  int64_t rows;
  int64_t units;
  int64_t hidden;
  T* gates;     // Rows of all gates. The forward step activates them in place.
  T* h;         // The state, or its cotangent; updated in place.
  T* c;         // The same for an LSTM's cell.
  T* previous;  // LSTM: the cell before this step. GRU: h before this step.
  T* extra;     // LSTM: tanh of the new cell. GRU: the hidden part of the candidate.
  T* d_input;   // Backward: the cotangents of the input's part of the gates, laid out as `gates`.
  T* d_hidden;  // Backward, GRU only: the same for the hidden part.
};

// One sample of a CTC loss.
template <class T>
struct CtcSample {
  const T* logits;
  int64_t logits_step;  // From frame to frame.
  T* gradient;          // May be null.
  int64_t gradient_step;
  int64_t frames;  // At least 1.
  int64_t classes;
  const int64_t* labels;
  int64_t label_count;
  int64_t blank;
  T* workspace;
};

// The elements in one row of a CTC lattice, with margins for shifted loads.
constexpr int64_t ctc_pitch(int64_t labels) {
  return (labels / 16 + 2) * 16;
}
constexpr int64_t ctc_workspace(int64_t frames, int64_t labels, bool with_gradient) {
  return ctc_pitch(labels) * (12 + 6 * (with_gradient ? frames : 1));
}

template <class T>
struct WinogradKernels {
  using Enter = void (*)(const WinogradTile<T>&);
  using Leave = bool (*)(const WinogradTile<T>&);  // Returns whether all results are finite.
  Enter enter_input;
  Enter enter_weights;
  Enter enter_output;
  Leave leave_output;
  Leave leave_weights;
};

template <class T>
struct FloatKernels {
  Multiply<T> multiply;
  Multiply<T> multiply_diagonal;
  Slide<T> slide[3][kStencilShapeCount];  // By Grouping.
  Slide<T> slide_gradient[3][kStencilShapeCount];
  WinogradKernels<T> winograd[2][kWinogradShapeCount];  // Along one axis, and along two.
  // By blocks, and by rows.
  void (*phrase[2][phrases::kCount])(const PhraseArrays&, int64_t rows, int64_t columns);
  RowKernels<T> rows;
  // `sums` has three rows: a center, and the sums of the distances from it and of their squares.
  void (*add_moments)(const T* tile, int64_t rows, int64_t columns, T* sums);
  void (*max_pool)(const PoolRun<T>&);
  void (*max_pool_grad)(const PoolRun<T>&);
  void (*cell_forward[kCellCount])(const CellStep<T>&);
  void (*cell_backward[kCellCount])(const CellStep<T>&);
  double (*ctc)(const CtcSample<T>&);
};

// Over one output channel: the sum of the weights, and that of their absolute values.
struct WeightTotals {
  int32_t values = 0;
  int32_t sizes = 0;
};

struct QuantizedKernels {
  Multiply<int32_t> multiply_pairs;     // Words of two int16.
  Multiply<int32_t> multiply_diagonal;  // One byte of a for each column, and one int16 in b.
  // These three take words of four bytes, signed in the weights, and multipliers below 1. Any may
  // be null.
  Multiply<int32_t> multiply_quads;
  Multiply<int32_t> multiply_small_quads;  // Exact only if a is below 128, or b from -64 to 64.
  Slide<int32_t> slide[kStencilShapeCount];
  // For four weights of `slide`. Two have the even lines and the odd ones, as 16-bit pairs.
  int64_t stencil_words;
  bool quads_are_unsigned;  // In a and in x.
  void (*max_pool_uint8)(const PoolRun<uint8_t>&);
  void (*max_pool_int8)(const PoolRun<int8_t>&);
  // For the first two of kWinogradShapes. Each tap and each point is a row, of at least a vector.
  WeightTotals (*enter_weights[2])(const int16_t* taps, int16_t* points, int64_t channels);
  void (*enter_tile[2])(const ByteTile&);
  void (*leave_tile[2])(const ByteTile&);  // At most four vectors of channels.
  // Whether each byte, less `lowest` and modulo 256, is at most `range`.
  bool (*all_within)(const uint8_t* bytes, int64_t count, uint8_t lowest, uint8_t range);
  // Returns whether all are below 1.
  bool (*multiply_scales)(float x, const float* w, float y, int64_t count, float* multipliers);
  void (*widen[3])(const Widen&);  // To parts of 1, 2 and 4 bytes.
};

struct Kernels {
  const char* name;
  int64_t vector_bytes;
  int64_t panel_vectors;  // The widest block of columns that one Product takes.

  void (*copy[4])(const TileCopy&);  // For elements of 1, 2, 4 and 8 bytes.
  void (*convert[kDTypeCount][kDTypeCount])(const void* from, void* to, int64_t count);
  void (*map[kLaneTypes][kFunctionCount])(const MapArgument* arguments, void* result,
                                          int64_t count);
  void (*chain[kLaneTypes])(const Link* links, int64_t length, int64_t count, int64_t columns,
                            Lookahead&);     // Floats only.
  void (*fold[kLaneTypes][2])(const Fold&);  // By Reduction.
  FloatKernels<float> float32;
  FloatKernels<double> float64;
  QuantizedKernels quantized;

  template <class T>
  const FloatKernels<T>& of() const {
    if constexpr (std::is_same_v<T, float>) {
      return float32;
    } else {
      return float64;
    }
  }

  // total += term, for `count` elements of the type that `lane` indexes.
  void add_to(int lane, void* total, const void* term, int64_t count) const {
    const MapArgument terms[] = {{total, -1}, {term, -1}};
    map[lane][static_cast<int>(Function::Add)](terms, total, count);
  }

  // False also if their sum overflows.
  template <class T>
  bool all_finite(const T* values, int64_t count) const {
    T total = 0;
    fold[kLaneOf<T>][static_cast<int>(Reduction::Sum)]({values, 1, count, true, true, &total});
    return total - total == 0;
  }

  template <class T>
  int64_t lanes() const {
    return vector_bytes / static_cast<int64_t>(sizeof(T));
  }
};

}  // namespace gpuops::cpu
