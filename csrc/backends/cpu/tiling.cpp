#include "backends/cpu/tiling.h"

#include <cstdlib>

#include "backends/steps/axes.h"

namespace gpuops::cpu {
namespace {

using steps::Axis;

// In the first array's order. At least two.
std::vector<Axis> loop_axes(const Dims& shape, std::span<const Dims> strides) {
  std::vector<Axis> axes =
      steps::coalesce(shape, Layout{{DType::Bool, shape}, strides[0]}.order(), strides);
  while (axes.size() < 2) {
    axes.insert(axes.begin(), {1, std::vector<int64_t>(strides.size(), 1)});
  }
  return axes;
}

// If some array is contiguous along an outer axis, makes that axis the rows.
bool bring_crossing_axis_in(std::vector<Axis>& axes, int ignored) {
  for (int array = 0; array < std::ssize(axes.back().strides); ++array) {
    if (array == ignored || std::abs(axes.back().strides[array]) <= 1) {
      continue;
    }
    for (auto axis = axes.begin(); axis != axes.end() - 1; ++axis) {
      if (axis->strides[array] == 1 && axis->size > 1) {
        std::rotate(axis, axis + 1, axes.end() - 1);
        return true;
      }
    }
  }
  return false;
}

}  // namespace

Tiling::Tiling(const Dims& shape, std::span<const Dims> strides, int64_t tile_size, int slowest) {
  constexpr int64_t kVector = 16;
  std::vector<Axis> axes = loop_axes(shape, strides);
  const bool is_crossed = bring_crossing_axis_in(axes, slowest);
  const auto rank = static_cast<int>(axes.size());
  rows_ = axes[rank - 2].size;
  columns_ = axes[rank - 1].size;
  const int64_t widest = is_crossed ? tile_size / std::min(rows_, 2 * kVector) : tile_size;
  tile_columns_ =
      std::min(columns_, round_up(ceil_div(columns_, ceil_div(columns_, widest)), kVector));
  tile_rows_ = std::max<int64_t>(tile_size / tile_columns_, 1);
  tile_rows_ = std::min(rows_, tile_rows_ > kVector ? tile_rows_ / kVector * kVector : tile_rows_);

  Dims order = Dims::range(rank);
  if (slowest >= 0) {
    std::stable_partition(order.begin(), order.end(),
                          [&](int64_t axis) { return axes[axis].strides[slowest] != 0; });
  }
  row_axis_ = inverse_permutation(order)[rank - 2];
  column_axis_ = inverse_permutation(order)[rank - 1];
  const Dims extents =
      Dims::filled(rank, 1).with(rank - 2, tile_rows_).with(rank - 1, tile_columns_);
  for (int64_t axis : order) {
    grid_.push_back(ceil_div(axes[axis].size, extents[axis]));
  }
  origin_ = Dims::filled(rank, 0);
  for (size_t array = 0; array < strides.size(); ++array) {
    Walk walk{{}, axes[rank - 2].strides[array], axes[rank - 1].strides[array]};
    for (int64_t axis : order) {
      walk.grid.push_back(axes[axis].strides[array] * extents[axis]);
    }
    walks_.push_back(walk);
  }
}

bool Tiling::is_dense(size_t array) const {
  const Walk& walk = walks_[array];
  return walk.column == 1 &&
         (tile_rows_ == 1 || (tile_columns_ == columns_ && walk.row == columns_));
}

}  // namespace gpuops::cpu
