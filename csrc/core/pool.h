#pragma once

#include <cstdint>
#include <vector>

#include "core/mutex.h"

namespace gpuops {

// Keeps freed blocks of one device's memory for reuse, because fresh pages are costly.
class BufferPool {
 public:
  struct Block {
    void* handle = nullptr;
    int64_t bytes = 0;
  };

  class Allocator {
   public:
    virtual ~Allocator() = default;
    // Returns null when memory has run out.
    virtual void* allocate(int64_t bytes) noexcept = 0;
    virtual void free(Block block) noexcept = 0;
  };

  // The pool holds at most `limit` idle bytes, and frees the oldest blocks first.
  BufferPool(Allocator& allocator, int64_t limit);

  // A block of at least `bytes`, or a memory error.
  Block acquire(int64_t bytes);
  void release(Block block) noexcept;
  // Frees every idle block.
  void trim() noexcept;
  int64_t idle_bytes();

 private:
  static constexpr size_t kMaxIdleBlocks = 1024;

  Block take_best(int64_t fewest_bytes, int64_t most_bytes);
  Block take_oldest_above(int64_t limit);
  Block take(std::vector<Block>::iterator position);

  Allocator& allocator_;
  const int64_t limit_;
  ForkSafeMutex mutex_;
  std::vector<Block> idle_;  // Oldest first.
  int64_t idle_bytes_ = 0;
};

}  // namespace gpuops
