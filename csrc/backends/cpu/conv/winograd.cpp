#include "backends/cpu/conv/winograd.h"

#include <atomic>
#include <numeric>

#include "backends/cpu/conv/direct.h"

namespace gpuops::cpu {
namespace {

constexpr int kHeight = 2;
// Source channels whose weights are transformed at once. With a panel they fit in cache.
constexpr int64_t kDepthPiece = 24;

int64_t env(const char* name, int64_t otherwise) {
  const char* v = std::getenv(name);
  return v ? std::atoll(v) : otherwise;
}

}  // namespace

bool winograd_applies(WinogradShape shape, const Sweep& sweep) {
  const auto is_plain = [](const Sweep::Axis& axis) {
    return axis.stride == 1 && axis.dilation == 1;
  };
  return std::ranges::all_of(sweep.axes, is_plain) && !sweep.axes[1].is_padded() &&
         sweep.all(&Sweep::Axis::taps) == Dims{1, 1, shape.taps, shape.taps};
}

int64_t winograd_tiles(WinogradShape shape, const Sweep& sweep) {
  const Dims outputs = sweep.all(&Sweep::Axis::outputs);
  return outputs[0] * outputs[1] * ceil_div(outputs[2], shape.outputs) *
         ceil_div(outputs[3], shape.outputs);
}

template <class T>
struct Winograd<T>::Block {
  // One more cache line puts the points of a tile in different cache sets.
  static int64_t stride_for(int64_t rows, int64_t pitch) {
    return friendly_pitch(rows * pitch, sizeof(T));
  }

  T* data;
  int64_t pitch;
  int64_t point_stride;
};

template <class T>
Winograd<T>::Winograd(const Kernels& kernels, int shape, const Sweep& sweep,
                      const Channels& channels)
    : kernels_(kernels),
      transforms_(kernels.of<T>().winograd[shape]),
      shape_(kWinogradShapes[shape]),
      points_(shape_.points() * shape_.points()),
      sweep_(sweep),
      channels_(channels),
      tile_rows_(ceil_div(sweep.axes[kHeight].outputs, shape_.outputs)),
      tile_columns_(ceil_div(sweep.axes[Sweep::kWidth].outputs, shape_.outputs)),
      tiles_(winograd_tiles(shape_, sweep)),
      threads_(
          threads_for(double(weight_bytes() / kernels.vector_bytes) * double(tiles_ + 8) / 2)) {
  // Weights that fit in the second-level cache leave room for small blocks only. Others stream
  // past each block, which should then be long.
  const int64_t tiles_per_block = weight_bytes() <= (600 << 10) ? env("WS", 24) : env("WL", 48);
  const bool is_few = tiles_ <= env("WF", 72) && weight_bytes() > (600 << 10);
  blocks_ = is_few ? 1 : ceil_div(tiles_, tiles_per_block);
}

template <class T>
WinogradTile<T> Winograd<T>::locate(int64_t tile, bool in_source, const T* image,
                                    int64_t channels) const {
  struct Span {
    int64_t size;
    int64_t start;
    int first;
    int end;
  };
  const auto clip = [&](const Sweep::Axis& axis, int64_t index) {
    const int64_t size = in_source ? axis.inputs : axis.outputs;
    const int64_t start = index * shape_.outputs - (in_source ? axis.before : 0);
    const int64_t extent = in_source ? shape_.points() : shape_.outputs;
    const int64_t first = std::clamp<int64_t>(-start, 0, extent);
    return Span{size, std::clamp<int64_t>(start, 0, size - 1), int(first),
                int(std::clamp(size - start, first, extent))};
  };
  const int64_t line = tile / tile_columns_;
  const Span rows = clip(sweep_.axes[kHeight], line % tile_rows_);
  const Span columns = clip(sweep_.axes[Sweep::kWidth], tile % tile_columns_);
  const int64_t pixel = (line / tile_rows_ * rows.size + rows.start) * columns.size + columns.start;
  return {const_cast<T*>(image) + pixel * channels,
          columns.size * channels,
          channels,
          rows.first,
          rows.end,
          columns.first,
          columns.end,
          nullptr,
          0,
          channels};
}

template <class T>
void Winograd<T>::enter_source(const T* source, Range tiles, const Block& block) const {
  for (int64_t index = 0; index < tiles.size(); ++index) {
    WinogradTile<T> tile = locate(tiles.begin + index, true, source, channels_.depth());
    tile.transformed = block.data + index * block.pitch;
    tile.point_stride = block.point_stride;
    transforms_.enter_input(tile);
  }
}

template <class T>
void Winograd<T>::enter_weights(const Weights<T>& weights, const Channels::GroupPanel& panel,
                                Range depth, const Block& block) const {
  const int64_t tap_size = depth.size() * panel.width;
  const Scratch<T> packed(sweep_.taps() * tap_size);
  channels_.pack(weights, panel, sweep_.taps(), depth, packed.data());
  transforms_.enter_weights({packed.data() + sweep_.first_tap * tap_size,
                             sweep_.axes[kHeight].tap_stride * tap_size,
                             sweep_.axes[Sweep::kWidth].tap_stride * tap_size, 0, shape_.taps, 0,
                             shape_.taps, block.data, block.point_stride, tap_size});
}

template <class T>
Memory Winograd<T>::transform_weights(const Weights<T>& weights) const {
  const int64_t depth = channels_.depth();
  const int64_t point_stride = Block::stride_for(depth, channels_.packed_width());
  Memory transformed(points_ * point_stride * int64_t{sizeof(T)});
  const int64_t pieces = ceil_div(depth, kDepthPiece);
  parallel_ranges(
      std::ssize(channels_.panels()) * pieces, double(weight_bytes()) / 16, [&](Range tasks) {
        for (int64_t task = tasks.begin; task < tasks.end; ++task) {
          const Channels::GroupPanel& panel = channels_.panels()[task / pieces];
          const Range piece = split(depth, pieces, task % pieces);
          T* destination = transformed.data<T>() + panel.packed * depth + piece.begin * panel.width;
          enter_weights(weights, panel, piece, {destination, panel.width, point_stride});
        }
      });
  return transformed;
}

template <class T>
void Winograd<T>::multiply(const Block& a, Range depth, const Block& b, const Block& c,
                           int64_t tiles, int64_t columns) const {
  for (int64_t point = 0; point < points_; ++point) {
    multiply_in_blocks<T>(kernels_.of<T>().multiply,
                          {.rows = tiles,
                           .columns = columns,
                           .depth = depth.size(),
                           .a = a.data + point * a.point_stride + depth.begin,
                           .a_rows = {.step = a.pitch},
                           .b = b.data + point * b.point_stride,
                           .b_step = b.pitch,
                           .c = c.data + point * c.point_stride,
                           .c_rows = {.step = c.pitch},
                           .accumulate = depth.begin > 0});
  }
}

template <class T>
bool Winograd<T>::sweep(const T* source, const Weights<T>& weights, const T* transformed,
                        const T* bias, T* output) const {
  const int64_t depth = channels_.depth();
  const int64_t widest = channels_.panels().back().width;
  const int64_t most_tiles = round_up(ceil_div(tiles_, blocks_), 6);
  const int64_t blocks = ceil_div(tiles_, most_tiles);
  const int64_t slabs =
      std::min(std::ssize(channels_.panels()),
               blocks >= 4 * threads_ ? 1 : threads_ / std::gcd(blocks, threads_));
  std::atomic<bool> is_finite = true;

  parallel_ranges(slabs * blocks, threads_ > 1 ? 1e9 : 0, [&](Range tasks) {
    const int64_t pitch = friendly_pitch(depth, sizeof(T));
    const Scratch<T> source_memory(points_ * Block::stride_for(most_tiles, pitch));
    const Scratch<T> sum_memory(points_ * Block::stride_for(most_tiles, widest));
    const Scratch<T> piece_memory(transformed ? 0
                                              : points_ * Block::stride_for(kDepthPiece, widest));
    const Block sources{source_memory.data(), pitch, Block::stride_for(most_tiles, pitch)};
    const Block sums{sum_memory.data(), widest, Block::stride_for(most_tiles, widest)};

    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t first = task % blocks * most_tiles;
      const Range tiles{first, std::min(first + most_tiles, tiles_)};
      enter_source(source, tiles, sources);
      for (const Channels::GroupPanel& panel : channels_.slab(slabs, task / blocks)) {
        if (transformed) {
          const Block stored{const_cast<T*>(transformed) + panel.packed * depth, panel.width,
                             Block::stride_for(depth, channels_.packed_width())};
          multiply(sources, {0, depth}, stored, sums, tiles.size(), panel.width);
        }
        for (int64_t start = 0; !transformed && start < depth; start += kDepthPiece) {
          const Range piece{start, std::min(start + kDepthPiece, depth)};
          const Block fresh{piece_memory.data(), panel.width,
                            Block::stride_for(kDepthPiece, widest)};
          enter_weights(weights, panel, piece, fresh);
          multiply(sources, piece, fresh, sums, tiles.size(), panel.width);
        }
        for (int64_t index = 0; index < tiles.size(); ++index) {
          WinogradTile<T> tile =
              locate(first + index, false, output + panel.first, channels_.outputs());
          tile.transformed = sums.data + index * sums.pitch;
          tile.point_stride = sums.point_stride;
          tile.channels = panel.columns;
          tile.bias = bias ? bias + panel.first : nullptr;
          if (!transforms_.leave_output(tile)) {
            is_finite = false;
          }
        }
      }
    }
  });
  return is_finite;
}

// Each block of tiles leaves Winograd's domain at once, piece by piece, so the large transformed
// gradient never exists as a whole.
template <class T>
bool Winograd<T>::filter_gradient(const T* x, const T* dy, T* dw) const {
  const int64_t depth = channels_.depth();
  const int64_t outputs = channels_.outputs();
  const int64_t widest = channels_.panels().back().width;
  const int64_t slabs = filter_slabs(channels_, sweep_.taps(), threads_);
  const int64_t copies = threads_ / std::gcd(slabs, threads_);
  const int64_t blocks = std::min(tiles_, round_up(ceil_div(tiles_, env("WG", 48)), copies));
  const int64_t most_tiles = ceil_div(tiles_, blocks);
  std::atomic<bool> is_finite = true;

  sum_in_parallel<T>(
      kernels_, threads_, slabs, blocks, dw, depth * sweep_.taps() * outputs,
      [&](int64_t slab, Range own, T* sum) {
        const int64_t pitch = friendly_pitch(depth, sizeof(T));
        const Scratch<T> source_memory(points_ * Block::stride_for(most_tiles, pitch));
        const Scratch<T> dy_memory(points_ * Block::stride_for(most_tiles, widest));
        const Scratch<T> piece_memory(points_ * Block::stride_for(kDepthPiece, widest));
        const Block sources{source_memory.data(), pitch, Block::stride_for(most_tiles, pitch)};
        const Block gradients{dy_memory.data(), widest, Block::stride_for(most_tiles, widest)};
        const Block piece{piece_memory.data(), widest, Block::stride_for(kDepthPiece, widest)};

        for (int64_t block = own.begin; block < own.end; ++block) {
          const Range tiles = split(tiles_, blocks, block);
          enter_source(x, tiles, sources);
          for (const Channels::GroupPanel& panel : channels_.slab(slabs, slab)) {
            for (int64_t index = 0; index < tiles.size(); ++index) {
              WinogradTile<T> tile = locate(tiles.begin + index, false, dy + panel.first, outputs);
              tile.transformed = gradients.data + index * gradients.pitch;
              tile.point_stride = gradients.point_stride;
              tile.channels = panel.columns;
              transforms_.enter_output(tile);
            }
            for (int64_t start = 0; start < depth; start += kDepthPiece) {
              const int64_t rows = std::min(kDepthPiece, depth - start);
              for (int64_t point = 0; point < points_; ++point) {
                kernels_.of<T>().multiply({.rows = rows,
                                           .columns = panel.width,
                                           .depth = tiles.size(),
                                           .a = sources.data + point * sources.point_stride + start,
                                           .a_rows = {.step = 1},
                                           .a_step = sources.pitch,
                                           .b = gradients.data + point * gradients.point_stride,
                                           .b_step = gradients.pitch,
                                           .c = piece.data + point * piece.point_stride,
                                           .c_rows = {.step = piece.pitch}});
              }
              for (int64_t row = 0; row < rows; ++row) {
                T* taps = sum + (start + row) * sweep_.taps() * outputs + panel.first;
                if (!transforms_.leave_weights({taps, shape_.taps * outputs, outputs, 0,
                                                shape_.taps, 0, shape_.taps,
                                                piece.data + row * piece.pitch, piece.point_stride,
                                                panel.columns, nullptr, block > own.begin})) {
                  is_finite = false;
                }
              }
            }
          }
        }
      });
  return is_finite;
}

template class Winograd<float>;
template class Winograd<double>;

}  // namespace gpuops::cpu
