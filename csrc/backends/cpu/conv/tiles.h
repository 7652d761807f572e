// Cuts a sweep into Winograd tiles, along its last axis or its last two.
//
// Those axes need stride 1. A dilated one is that many interleaved plain ones. The other axes may
// be anything: each of their "outer" taps adds another set of source channels to sum over.
#pragma once

#include "backends/cpu/conv/sweep.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {

struct WinogradVariant {
  int axes;   // 1 or 2.
  int shape;  // Into kWinogradShapes.

  WinogradShape sizes() const { return kWinogradShapes[shape]; }
  int64_t points() const {
    return axes == 1 ? sizes().points() : sizes().points() * sizes().points();
  }
  int64_t taps() const { return axes == 1 ? sizes().taps : sizes().taps * sizes().taps; }
  bool applies_to(const Sweep& sweep) const;
  // The tiles along each axis.
  Dims grid(const Sweep& sweep) const;
};

class Tiles {
 public:
  Tiles(WinogradVariant variant, const Sweep& sweep);

  int64_t count() const { return grid_.product(); }
  int64_t outer_taps() const { return std::ssize(outer_taps_); }
  // The index of the weights' tap where an outer tap's square starts.
  int64_t first_tap(int64_t outer_tap) const;

  // The point at infinity adds only to a tile's last output along its axis, so a tile that lacks
  // that output needs no products there. In this order, the tiles that need a point lie together.
  struct Order {
    Range rows_at(int64_t point) const;

    std::vector<int64_t> rows;  // By position in the range.
    WinogradVariant variant;
    int64_t ends[4] = {};  // Of the tiles that are narrow, whole, low, and both.
  };
  Order order(Range range) const;

  // Calls `visit(position in range, tile)` for what an outer tap reads, or for the outputs.
  template <class T, class Visit>
  void for_each_source(Range range, int64_t outer_tap, const T* image, int64_t channels,
                       const Visit& visit) const {
    std::array<const Span*, Sweep::kAxes> spans;
    for (int axis = 0; axis < Sweep::kAxes; ++axis) {
      spans[axis] = &sources_[axis][outer_taps_[outer_tap][axis] * grid_[axis]];
    }
    for_each(range, spans, source_steps_, image, channels, visit);
  }

  template <class T, class Visit>
  void for_each_output(Range range, const T* image, int64_t channels, const Visit& visit) const {
    for_each(range,
             {outputs_[0].data(), outputs_[1].data(), outputs_[2].data(), outputs_[3].data()},
             output_steps_, image, channels, visit);
  }

  // Roughly the pixels that these tiles are the first to read, or that they write.
  Range source_span(Range range) const {
    return share_of(range, sweep_.all(&Sweep::Axis::inputs).product());
  }
  Range output_span(Range range) const { return share_of(range, sweep_.pixels()); }

 private:
  // The cells of a tile that exist along one axis, and the pixel offset of the first.
  struct Span {
    int64_t offset;
    int first;
    int end;
  };

  Range share_of(Range range, int64_t pixels) const;

  template <class T, class Visit>
  void for_each(Range range, std::array<const Span*, Sweep::kAxes> spans, const Dims& steps,
                const T* image, int64_t channels, const Visit& visit) const {
    Dims index = unravel(range.begin, grid_);
    for (int64_t position = 0; position < range.size(); ++position) {
      const Span& depth = spans[1][index[1]];
      const Span& rows = spans[2][index[2]];
      const Span& columns = spans[3][index[3]];
      const int64_t pixel = spans[0][index[0]].offset + depth.offset + rows.offset + columns.offset;
      visit(position, WinogradTile<T>{const_cast<T*>(image) + pixel * channels, steps[2] * channels,
                                      steps[3] * channels, rows.first,
                                      depth.first < depth.end ? rows.end : rows.first,
                                      columns.first, columns.end});
      for (int axis = Sweep::kWidth; axis >= 0 && ++index[axis] == grid_[axis]; --axis) {
        index[axis] = 0;
      }
    }
  }

  WinogradVariant variant_;
  Sweep sweep_;
  Dims grid_;
  std::vector<Dims> outer_taps_;
  std::array<std::vector<Span>, Sweep::kAxes> sources_;  // By outer tap, and then by tile.
  std::array<std::vector<Span>, Sweep::kAxes> outputs_;
  Dims source_steps_;  // Between the cells of a tile, in pixels.
  Dims output_steps_;
};

}  // namespace gpuops::cpu
