// Winograd convolution: 2-D, stride 1, square kernels of 3 or 5, in all three directions.
//
// A transform mixes the cells of a tile, so one infinity would spoil its neighbours. Each method
// returns false if it met a value that is not finite, and the caller then computes directly.
#pragma once

#include "backends/cpu/conv/channels.h"
#include "backends/cpu/conv/sweep.h"

namespace gpuops::cpu {

bool winograd_applies(WinogradShape shape, const Sweep& sweep);
int64_t winograd_tiles(WinogradShape shape, const Sweep& sweep);

template <class T>
class Winograd {
 public:
  // `shape` indexes kWinogradShapes. The channels are one group.
  Winograd(const Kernels& kernels, int shape, const Sweep& sweep, const Channels& channels);

  // With few tiles, the weights are transformed piece by piece as they are needed instead.
  bool stores_weights() const { return blocks_ > 1; }
  int64_t weight_bytes() const {
    return points_ * channels_.depth() * channels_.packed_width() * int64_t{sizeof(T)};
  }
  Memory transform_weights(const Weights<T>& weights) const;

  // `transformed` is null unless the weights are stored.
  bool sweep(const T* source, const Weights<T>& weights, const T* transformed, const T* bias,
             T* output) const;
  // dw is [source channel][tap][output channel].
  bool filter_gradient(const T* x, const T* dy, T* dw) const;

 private:
  // Tiles in Winograd's domain, as [point][tile][channel].
  struct Block;

  WinogradTile<T> locate(int64_t tile, bool in_source, const T* image, int64_t channels) const;
  void enter_source(const T* source, Range tiles, const Block& block) const;
  void enter_weights(const Weights<T>& weights, const Channels::GroupPanel& panel, Range depth,
                     const Block& block) const;
  void multiply(const Block& a, Range depth, const Block& b, const Block& c, int64_t tiles,
                int64_t columns) const;

  const Kernels& kernels_;
  const WinogradKernels<T>& transforms_;
  WinogradShape shape_;
  int64_t points_;
  Sweep sweep_;
  const Channels& channels_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t tiles_;
  int64_t threads_;
  int64_t blocks_;
};

}  // namespace gpuops::cpu
