// Host memory: pooled blocks for tensors, and scratch space for kernels. All of it is aligned to a
// cache line.
#pragma once

#include <cstddef>
#include <utility>

#include "core/pool.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace gpuops::cpu {

BufferPool& memory_pool();

// AddressSanitizer cannot see into the pool, so it is told how much of a block is in use.
inline void mark_in_use([[maybe_unused]] BufferPool::Block block, [[maybe_unused]] int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(block.handle, block.bytes);
  ASAN_UNPOISON_MEMORY_REGION(block.handle, bytes);
#endif
}

// Uninitialised.
class Memory {
 public:
  Memory() = default;
  explicit Memory(int64_t bytes)
      : block_(bytes > 0 ? memory_pool().acquire(bytes) : BufferPool::Block{}) {
    mark_in_use(block_, bytes);
  }
  Memory(Memory&& other) noexcept : block_(std::exchange(other.block_, {})) {}

  Memory& operator=(Memory other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }

  ~Memory() {
    if (block_.handle) {
      mark_in_use(block_, 0);
      memory_pool().release(block_);
    }
  }

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(block_.handle);
  }

  int64_t bytes() const { return block_.bytes; }
  BufferPool::Block block() const { return block_; }

 private:
  BufferPool::Block block_;
};

// Memory for the length of a scope. A thread gets the same blocks again and again, so they stay in
// its cache.
class ScratchBytes {
 public:
  explicit ScratchBytes(int64_t bytes);
  ScratchBytes(const ScratchBytes&) = delete;
  ~ScratchBytes();

 protected:
  Memory memory_;
};

template <class T>
class Scratch : ScratchBytes {
 public:
  explicit Scratch(int64_t count) : ScratchBytes(count * static_cast<int64_t>(sizeof(T))) {}
  T* data() const { return memory_.data<T>(); }
};

}  // namespace gpuops::cpu
