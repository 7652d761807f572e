#pragma once

#include "backends/cpu/simd/vector.h"

namespace gpuops::cpu::GPUOPS_ISA {

// Goes through a tile block by block, and knows where each array has the present one.
class Blocks {
 public:
  GPUOPS_INLINE Blocks(int64_t size, int64_t columns) : columns_(columns) { resize(size); }

  GPUOPS_INLINE void resize(int64_t size) {
    size_ = size;
    turn_ = size % columns_;
  }

  GPUOPS_INLINE int64_t start() const { return starts_[static_cast<int>(Reach::Tile)]; }

  template <class T>
  GPUOPS_INLINE T* in(TileArray array) const {
    return static_cast<T*>(array.data) + starts_[static_cast<int>(array.reach)];
  }

  GPUOPS_INLINE void advance() {
    starts_[static_cast<int>(Reach::Tile)] += size_;
    int64_t& column = starts_[static_cast<int>(Reach::Row)];
    column += turn_ - (column + turn_ >= columns_ ? columns_ : 0);
  }

 private:
  int64_t starts_[4] = {};  // By Reach.
  int64_t columns_;
  int64_t size_;
  int64_t turn_;
};

}  // namespace gpuops::cpu::GPUOPS_ISA
