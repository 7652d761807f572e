// The data gradient for very few channels, such as a network's first layer has.
//
// Three output channels fill a fifth of a vector. So a small block of neighbouring pixels, over all
// phases of the stride, is computed as one pixel with many channels. Its kernel holds each real
// weight once for each pixel of the block, and zeros between.
#pragma once

#include "backends/cpu/conv/direct.h"

namespace gpuops::cpu {

// Along each axis of a forward sweep: the cells in a block, and the sweep over dy for them.
struct PixelBlocks {
  // The blocks that take the fewest multiplications.
  PixelBlocks(const Sweep& forward, int64_t channels, int64_t lanes);

  // In vector multiply-adds for each channel of dy.
  double cost(int64_t channels, int64_t lanes) const;

  Dims cells;
  Sweep sweep;
};

template <class T>
class BlockedDataGradient {
 public:
  // For one group of `depth` channels in dy and `channels` in dx.
  BlockedDataGradient(const Kernels& kernels, const Sweep& forward, int64_t depth,
                      int64_t channels);

  // Zeros times an infinity would spoil its neighbours, so this returns false if it met one.
  bool run(const T* dy, const Weights<T>& weights, const T* bias, T* dx) const;

 private:
  Memory pack(const Weights<T>& weights) const;
  bool unblock(const T* blocked, T* dx) const;

  const Kernels& kernels_;
  Sweep forward_;
  int64_t channels_;
  PixelBlocks blocks_;
  Channels block_channels_;
  DirectSweep direct_;
};

}  // namespace gpuops::cpu
