// Winograd convolution, in all three directions.
//
// A transform mixes the cells of a tile, and merged groups meet through zeros, so one infinity
// would spoil its neighbours. Each method returns false if it met a value that is not finite, and
// the caller then computes directly.
#pragma once

#include "backends/cpu/conv/filter.h"
#include "backends/cpu/conv/tiles.h"

namespace gpuops::cpu {

template <class T>
class Winograd {
 public:
  // Each group has `depth` source channels and `columns` output channels.
  Winograd(const Kernels& kernels, WinogradVariant variant, const Sweep& sweep, int64_t groups,
           int64_t depth, int64_t columns);

  // With few tiles, large weights are transformed piece by piece as they are needed instead.
  bool stores_weights() const;
  int64_t weight_bytes() const { return points_ * stored_stride() * int64_t{sizeof(T)}; }
  Memory transform_weights(const Weights<T>& weights, int64_t taps) const;

  struct Job {
    const T* source;
    Weights<T> weights;
    int64_t taps;          // Of the weights, of which the sweep may use only some.
    const T* transformed;  // Null unless the weights are stored.
    const T* bias;
    T* output;
  };

  const Sweep& sweep() const { return sweep_; }
  bool run(const Job& job) const;
  // dw is [source channel in its group][tap][output channel].
  bool filter_gradient(const T* x, const T* dy, T* dw) const;

 private:
  using GroupPanel = Channels::GroupPanel;
  using Panels = std::span<const GroupPanel>;
  struct Block;
  class Workspace;

  int64_t stored_stride() const;
  Block stored(const T* transformed, const GroupPanel& panel) const;
  Panels first_bundle(Panels panels) const;
  Lookahead look_at(Range tiles, const T* source, const T* output, int64_t calls) const;
  void enter_source(const T* source, Range tiles, Range channels, const Workspace& workspace) const;
  void enter_weights(const Weights<T>& weights, int64_t taps, const GroupPanel& panel, Range depth,
                     const Block& to) const;
  void multiply_points(Product<T> product, const Block& a, const Block& b, const Block& c,
                       const Tiles::Order& order) const;
  bool sweep_block(const Job& job, Range tiles, Panels slab, Workspace& workspace,
                   Lookahead& lookahead) const;
  bool add_block(const T* x, const T* dy, Range tiles, Panels slab, Workspace& workspace,
                 Product<T> sum) const;
  bool leave_weights(const Block& piece, const GroupPanel& panel, int64_t outer_tap, Range rows,
                     const Product<T>& sum) const;

  const Kernels& kernels_;
  const WinogradKernels<T>& transforms_;
  WinogradVariant variant_;
  int64_t points_;
  Sweep sweep_;
  Tiles tiles_;
  Channels channels_;
  int64_t piece_depth_;  // The source channels whose weights are in Winograd's domain at once.
  double work_;
};

}  // namespace gpuops::cpu
