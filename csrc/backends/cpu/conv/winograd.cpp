#include "backends/cpu/conv/winograd.h"

#include <atomic>
#include <numeric>

namespace gpuops::cpu {
namespace {

// Weights up to this size stay in the second-level cache, beside a small block of tiles.
constexpr int64_t kCachedWeights = 640 << 10;
// Nor does a larger block of transformed sources stay there.
constexpr int64_t kCachedSources = 1 << 20;

}  // namespace

// A matrix for each point of Winograd's domain.
template <class T>
struct Winograd<T>::Block {
  Block from(int64_t row, int64_t column) const {
    return {data + row * pitch + column, pitch, point_stride, tap_stride, is_far};
  }

  WinogradTile<T> holding(WinogradTile<T> tile, int64_t channels) const {
    tile.transformed = data;
    tile.point_stride = point_stride;
    tile.channels = channels;
    return tile;
  }

  T* data;
  int64_t pitch;
  int64_t point_stride;
  int64_t tap_stride = 0;  // Between outer taps.
  bool is_far = false;     // Whether it has left the second-level cache by the time it is read.
};

// One thread's blocks.
template <class T>
class Winograd<T>::Workspace {
 public:
  // Sources that are multiplied piece by piece lie `in_pieces`, so that each is read from one end
  // to the other.
  Workspace(const Winograd& owner, int64_t tiles, int64_t slabs, bool in_pieces) {
    const int64_t lanes = owner.kernels_.template lanes<T>();
    const int64_t taps = owner.tiles_.outer_taps();
    const int64_t channels = owner.channels_.staged_pitch(slabs);
    run = in_pieces && owner.channels_.groups() == 1 ? std::min(owner.piece_depth_, channels)
                                                     : channels;
    const int64_t tap_stride = round_up(run, lanes);
    const int64_t width =
        std::min(owner.kernels_.panel_vectors * lanes, round_up(owner.channels_.outputs(), lanes));
    int64_t used = 0;
    const auto place = [&](int64_t rows, int64_t pitch, int64_t count) {
      const Block block{nullptr, pitch, friendly_pitch(rows * pitch, sizeof(T))};
      const int64_t size = count * owner.points_ * block.point_stride;
      return std::pair(block, std::exchange(used, used + size));
    };
    const std::pair<Block, int64_t> placed[] = {
        place(tiles, friendly_pitch(taps * tap_stride, sizeof(T)), ceil_div(channels, run)),
        place(tiles, width, 1), place(taps * owner.piece_depth_, width, 1)};
    // A panel that starts inside a vector is read a little past its end.
    memory_.emplace(used + lanes);
    for (size_t index = 0; Block* block : {&sources, &outputs, &weights}) {
      *block = placed[index].first;
      block->data = memory_->data() + placed[index++].second;
    }
    sources.tap_stride = tap_stride;
    sources.is_far = placed[1].second * int64_t{sizeof(T)} > kCachedSources;
    outputs.is_far = sources.is_far;
    run_stride_ = owner.points_ * sources.point_stride;
  }

  Block sources_from(int64_t channel) const {
    return sources.from(0, channel / run * run_stride_ + channel % run);
  }

  int64_t run;  // The source channels that lie side by side.
  Tiles::Order order;
  Block sources;  // [tile][outer tap][channel of the first run]
  Block outputs;  // [tile][channel of a bundle]
  Block weights;  // One piece.

 private:
  int64_t run_stride_;
  std::optional<Scratch<T>> memory_;
};

template <class T>
Winograd<T>::Winograd(const Kernels& kernels, WinogradVariant variant, const Sweep& sweep,
                      int64_t groups, int64_t depth, int64_t columns)
    : kernels_(kernels),
      transforms_(kernels.of<T>().winograd[variant.axes - 1][variant.shape]),
      variant_(variant),
      points_(variant.points()),
      sweep_(sweep),
      tiles_(variant, sweep),
      channels_(kernels, groups, depth, columns, sizeof(T), Channels::Narrow::Merge),
      // Deep enough to pay for adding to the outputs. Merged groups go in whole.
      piece_depth_(std::clamp<int64_t>(2304 / points_ / tiles_.outer_taps() / 16 * 16, 16, 128)),
      work_(double(weight_bytes() / kernels.vector_bytes) * double(tiles_.count() + 8) / 2) {}

template <class T>
bool Winograd<T>::stores_weights() const {
  return tiles_.count() > 72 || weight_bytes() <= kCachedWeights;
}

template <class T>
int64_t Winograd<T>::stored_stride() const {
  return friendly_pitch(tiles_.outer_taps() * channels_.panel_depth() * channels_.packed_width(),
                        sizeof(T));
}

// Narrow panels enter and leave Winograd's domain together, in bundles as wide as a full one.
template <class T>
auto Winograd<T>::first_bundle(Panels panels) const -> Panels {
  const int64_t end = panels[0].first + kernels_.panel_vectors * kernels_.lanes<T>();
  return {panels.begin(), std::ranges::find_if(panels, [&](const GroupPanel& panel) {
            return panel.first + panel.columns > end;
          })};
}

template <class T>
Lookahead Winograd<T>::look_at(Range tiles, const T* source, const T* output, int64_t calls) const {
  Lookahead lookahead;
  Image{source, channels_.sources() * int64_t{sizeof(T)}}.fetch(tiles_.source_span(tiles), calls,
                                                                lookahead);
  Image{output, channels_.outputs() * int64_t{sizeof(T)}}.fetch(tiles_.output_span(tiles), calls,
                                                                lookahead);
  return lookahead;
}

template <class T>
void Winograd<T>::enter_source(const T* source, Range tiles, Range channels,
                               const Workspace& workspace) const {
  for (int64_t start = 0; start < channels.size(); start += workspace.run) {
    const Block block = workspace.sources_from(start);
    for (int64_t tap = 0; tap < tiles_.outer_taps(); ++tap) {
      tiles_.for_each_source(
          tiles, tap, source + channels.begin + start, channels_.sources(),
          [&](int64_t row, const WinogradTile<T>& tile) {
            transforms_.enter_input(
                block.from(workspace.order.rows[row], tap * block.tap_stride)
                    .holding(tile, std::min(workspace.run, channels.size() - start)));
          });
    }
  }
}

template <class T>
void Winograd<T>::enter_weights(const Weights<T>& weights, int64_t taps, const GroupPanel& panel,
                                Range depth, const Block& to) const {
  const int64_t tap_size = depth.size() * panel.width;
  const Scratch<T> packed(taps * tap_size);
  channels_.pack(weights, panel, taps, depth, packed.data());
  const int size = variant_.sizes().taps;
  for (int64_t tap = 0; tap < tiles_.outer_taps(); ++tap) {
    const WinogradTile<T> square{packed.data() + tiles_.first_tap(tap) * tap_size,
                                 sweep_.axes[Sweep::kHeight].tap_stride * tap_size,
                                 sweep_.axes[Sweep::kWidth].tap_stride * tap_size,
                                 0,
                                 variant_.axes == 2 ? size : 1,
                                 0,
                                 size};
    transforms_.enter_weights(to.from(0, tap * to.tap_stride).holding(square, tap_size));
  }
}

// As [point][panel][outer tap][depth][width].
template <class T>
Memory Winograd<T>::transform_weights(const Weights<T>& weights, int64_t taps) const {
  Memory transformed(weight_bytes());
  const int64_t pieces = ceil_div(channels_.panel_depth(), piece_depth_);
  parallel_ranges(std::ssize(channels_.panels()) * pieces, double(weight_bytes()) / 16,
                  [&](Range tasks) {
                    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
                      const GroupPanel& panel = channels_.panels()[task / pieces];
                      const Range piece = split(panel.depth, pieces, task % pieces);
                      enter_weights(weights, taps, panel, piece,
                                    stored(transformed.data<T>(), panel).from(piece.begin, 0));
                    }
                  });
  return transformed;
}

template <class T>
auto Winograd<T>::stored(const T* transformed, const GroupPanel& panel) const -> Block {
  return {
      const_cast<T*>(transformed) + panel.packed * tiles_.outer_taps() * channels_.panel_depth(),
      panel.width, stored_stride(), panel.depth * panel.width, weight_bytes() > kCachedWeights};
}

// The tiles are whichever of its rows and its depth the product leaves at 0.
template <class T>
void Winograd<T>::multiply_points(Product<T> product, const Block& a, const Block& b,
                                  const Block& c, const Tiles::Order& order) const {
  const bool sums_tiles = product.depth == 0;
  product.b_step = b.pitch;
  product.c_rows = {.step = c.pitch};
  for (int64_t point = 0; point < points_; ++point) {
    const Range tiles = order.rows_at(point);
    (sums_tiles ? product.depth : product.rows) = tiles.size();
    product.a = a.from(tiles.begin, point * a.point_stride).data;
    product.b = b.from(sums_tiles ? tiles.begin : 0, point * b.point_stride).data;
    product.c = c.from(sums_tiles ? 0 : tiles.begin, point * c.point_stride).data;

    const Lookahead::Scope scope(*product.lookahead);
    const auto fetch = [&](const Block& block, int64_t next, int64_t size) {
      product.lookahead->add(block.data + next * block.point_stride,
                             block.is_far ? size * int64_t{sizeof(T)} : 0, product.rows / 6);
    };
    fetch(a, point + 1, a.point_stride);  // After the last point comes the next run.
    fetch(b, (point + 1) % points_, product.segments * product.depth * b.pitch);
    if (product.depth > 0) {
      multiply_in_blocks(kernels_.of<T>().multiply, product);
    } else {
      zero_matrix<T>(kernels_, {product.c, c.pitch}, product.rows, c.pitch);
    }
  }
}

template <class T>
bool Winograd<T>::sweep_block(const Job& job, Range tiles, Panels slab, Workspace& workspace,
                              Lookahead& lookahead) const {
  const Range channels = channels_.sources_of(slab);
  workspace.order = tiles_.order(tiles);
  enter_source(job.source, tiles, channels, workspace);
  bool is_finite = true;
  for (Panels bundle; !slab.empty(); slab = slab.subspan(bundle.size())) {
    bundle = first_bundle(slab);
    const int64_t first = bundle.front().first;
    for (const GroupPanel& panel : bundle) {
      const int64_t step = job.transformed ? panel.depth : piece_depth_;
      for (int64_t start = 0; start < panel.depth; start += step) {
        const Range piece{start, std::min(start + step, panel.depth)};
        const Block weights =
            job.transformed ? stored(job.transformed, panel)
                            : Block{workspace.weights.data, panel.width,
                                    workspace.weights.point_stride, piece.size() * panel.width};
        if (!job.transformed) {
          enter_weights(job.weights, job.taps, panel, piece, weights);
        }
        multiply_points({.columns = panel.columns,
                         .segments = tiles_.outer_taps(),
                         .depth = piece.size(),
                         .a_rows = {.step = workspace.sources.pitch},
                         .a_segments = {.step = workspace.sources.tap_stride},
                         .b_segments = {.step = weights.tap_stride},
                         .accumulate = start > 0,
                         .lookahead = &lookahead},
                        workspace.sources_from(panel.source - channels.begin + start), weights,
                        workspace.outputs.from(0, panel.first - first), workspace.order);
      }
    }
    const int64_t columns = bundle.back().first + bundle.back().columns - first;
    tiles_.for_each_output(
        tiles, job.output + first, channels_.outputs(), [&](int64_t row, WinogradTile<T> tile) {
          tile.bias = job.bias ? job.bias + first : nullptr;
          is_finite &= transforms_.leave_output(
              workspace.outputs.from(workspace.order.rows[row], 0).holding(tile, columns));
        });
  }
  return is_finite;
}

template <class T>
bool Winograd<T>::run(const Job& job) const {
  // Weights that are not in cache stream past each block of tiles, which should then be long.
  const int64_t wanted = !job.transformed ? tiles_.count()
                         : weight_bytes() <= kCachedWeights
                             ? 24
                             : std::clamp<int64_t>(weight_bytes() >> 17, 48, 132);
  const int64_t most_tiles =
      round_up(ceil_div(tiles_.count(), ceil_div(tiles_.count(), wanted)), 6);
  const int64_t blocks = ceil_div(tiles_.count(), most_tiles);
  const int64_t threads = threads_for(work_);
  const int64_t panels = std::ssize(channels_.panels());
  const int64_t slabs = std::clamp(blocks >= 4 * threads ? 1 : threads / std::gcd(blocks, threads),
                                   channels_.fewest_slabs(), panels);
  const bool slabs_are_inner = channels_.groups() > 1;
  std::atomic<bool> is_finite = true;

  parallel_ranges(slabs * blocks, work_, [&](Range tasks) {
    Workspace workspace(*this, most_tiles, slabs, !job.transformed);
    Lookahead lookahead;
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t first = (slabs_are_inner ? task / slabs : task % blocks) * most_tiles;
      const Range tiles{first, std::min(first + most_tiles, tiles_.count())};
      if (slabs_are_inner ? task % slabs == 0 : slabs == 1) {
        lookahead = look_at({tiles.end, tiles.end + most_tiles}, job.source, job.output,
                            panels * points_ * most_tiles / 8);
      }
      if (!sweep_block(job, tiles,
                       channels_.slab(slabs, slabs_are_inner ? task % slabs : task / blocks),
                       workspace, lookahead)) {
        is_finite = false;
      }
    }
  });
  return is_finite;
}

template <class T>
bool Winograd<T>::leave_weights(const Block& piece, const GroupPanel& panel, int64_t outer_tap,
                                Range rows, const Product<T>& sum) const {
  const int64_t outputs = channels_.outputs();
  const int size = variant_.sizes().taps;
  const int64_t columns = panel.columns / (panel.depth / channels_.depth());
  bool is_finite = true;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    // Of a merged panel, only the columns of this row's own group are real.
    const int64_t column = row / channels_.depth() * columns;
    const int64_t tap = row % channels_.depth() * sweep_.taps() + tiles_.first_tap(outer_tap);
    WinogradTile<T> square{sum.c + tap * outputs + panel.first + column,
                           size * outputs,
                           outputs,
                           0,
                           variant_.axes == 2 ? size : 1,
                           0,
                           size};
    square.accumulate = sum.accumulate;
    is_finite &=
        transforms_.leave_weights(piece.from(row - rows.begin, column).holding(square, columns));
  }
  return is_finite;
}

// Each block of tiles leaves Winograd's domain at once, piece by piece, so the large transformed
// gradient never exists as a whole. `sum` brings the gradient, and whether to add to it.
template <class T>
bool Winograd<T>::add_block(const T* x, const T* dy, Range tiles, Panels slab, Workspace& workspace,
                            Product<T> sum) const {
  const Range channels = channels_.sources_of(slab);
  workspace.order = tiles_.order(tiles);
  enter_source(x, tiles, channels, workspace);
  bool is_finite = true;
  for (Panels bundle; !slab.empty(); slab = slab.subspan(bundle.size())) {
    bundle = first_bundle(slab);
    const int64_t first = bundle.front().first;
    const int64_t columns = bundle.back().first + bundle.back().columns - first;
    tiles_.for_each_output(
        tiles, dy + first, channels_.outputs(), [&](int64_t row, const WinogradTile<T>& tile) {
          transforms_.enter_output(
              workspace.outputs.from(workspace.order.rows[row], 0).holding(tile, columns));
        });
    for (const GroupPanel& panel : bundle) {
      for (int64_t tap = 0; tap < tiles_.outer_taps(); ++tap) {
        for (int64_t start = 0; start < panel.depth; start += piece_depth_) {
          const Range rows{start, std::min(start + piece_depth_, panel.depth)};
          multiply_points({.rows = rows.size(),
                           .columns = panel.columns,
                           .a_rows = {.step = 1},
                           .a_step = workspace.sources.pitch,
                           .lookahead = sum.lookahead},
                          workspace.sources_from(panel.source - channels.begin + start)
                              .from(0, tap * workspace.sources.tap_stride),
                          workspace.outputs.from(0, panel.first - first), workspace.weights,
                          workspace.order);
          is_finite &= leave_weights(workspace.weights, panel, tap, rows, sum);
        }
      }
    }
  }
  return is_finite;
}

template <class T>
bool Winograd<T>::filter_gradient(const T* x, const T* dy, T* dw) const {
  const int64_t threads = threads_for(work_);
  const Slabs slabs = filter_slabs(channels_, sweep_, threads);
  // A block of many channels leaves the cache anyway, and a long one leaves Winograd's domain less
  // often.
  const int64_t wanted = (channels_.panel_depth() < 128 ? 64 : 128) *
                         std::max<int64_t>(36 / points_ / tiles_.outer_taps(), 1);
  const int64_t blocks =
      std::min(tiles_.count(), round_up(ceil_div(tiles_.count(), wanted), threads / slabs.parts));
  const int64_t size = channels_.depth() * sweep_.taps() * channels_.outputs();
  const int64_t calls = std::ssize(channels_.panels()) / slabs.parts * points_ *
                        tiles_.outer_taps() * ceil_div(channels_.panel_depth(), 8);
  std::atomic<bool> is_finite = true;

  sum_in_parallel<T>(
      kernels_, threads, slabs, blocks, dw, size, [&](Range own_slabs, Range own_blocks, T* sum) {
        Workspace workspace(*this, ceil_div(tiles_.count(), blocks), slabs.count, true);
        for (int64_t block = own_blocks.begin; block < own_blocks.end; ++block) {
          Lookahead lookahead = look_at(split(tiles_.count(), blocks, block + 1), x, dy, calls);
          for (int64_t slab = own_slabs.begin; slab < own_slabs.end; ++slab) {
            if (!add_block(
                    x, dy, split(tiles_.count(), blocks, block), channels_.slab(slabs.count, slab),
                    workspace,
                    {.c = sum, .accumulate = block > own_blocks.begin, .lookahead = &lookahead})) {
              is_finite = false;
            }
          }
        }
      });
  return is_finite;
}

template class Winograd<float>;
template class Winograd<double>;

}  // namespace gpuops::cpu
