// Cuts one loop over several strided arrays into small two-dimensional tiles.
#pragma once

#include <span>
#include <vector>

#include "core/layout.h"

namespace gpuops::cpu {

class Tiling {
 public:
  // How one array is walked. All strides are in elements.
  struct Walk {
    Dims grid;
    int64_t row;
    int64_t column;
  };

  struct Tile {
    Dims index;  // Into the grid.
    int64_t rows;
    int64_t columns;
  };

  // Tiles run along the memory of the first array, and are square if another array runs across it.
  // `strides` has one entry for each array. Axes along which array `slowest` has stride 0 come
  // last in the grid, so that all tiles that meet in one of its elements are adjacent.
  Tiling(const Dims& shape, std::span<const Dims> strides, int64_t tile_size, int slowest = -1);

  const Dims& grid() const { return grid_; }
  const Walk& walk(size_t array) const { return walks_[array]; }
  int64_t tile_rows() const { return tile_rows_; }
  int64_t tile_columns() const { return tile_columns_; }
  // Whether every tile of an array is one block of memory, in row-major order.
  bool is_dense(size_t array) const;

  // Calls `visit(tile)` for the tiles from `begin` to `end`, in the grid's row-major order.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit&& visit) const {
    Tile tile{begin == 0 ? origin_ : unravel(begin, grid_), 0, 0};
    for (; begin < end; ++begin) {
      tile.rows = std::min(tile_rows_, rows_ - tile.index[row_axis_] * tile_rows_);
      tile.columns = std::min(tile_columns_, columns_ - tile.index[column_axis_] * tile_columns_);
      visit(static_cast<const Tile&>(tile));
      for (int axis = grid_.size() - 1; axis >= 0 && ++tile.index[axis] == grid_[axis]; --axis) {
        tile.index[axis] = 0;
      }
    }
  }

 private:
  Dims grid_;
  Dims origin_;
  int64_t row_axis_;
  int64_t column_axis_;
  int64_t rows_;
  int64_t columns_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  std::vector<Walk> walks_;
};

}  // namespace gpuops::cpu
