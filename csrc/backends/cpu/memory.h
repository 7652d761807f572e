// Host memory: pooled blocks for tensors, and scratch space for kernels. All of it is aligned to a
// cache line.
#pragma once

#include <cstddef>
#include <utility>

#include "core/pool.h"

namespace gpuops::cpu {

BufferPool& memory_pool();

// Uninitialised.
class Memory {
 public:
  Memory() = default;
  explicit Memory(int64_t bytes)
      : block_(bytes > 0 ? memory_pool().acquire(bytes) : BufferPool::Block{}) {}
  Memory(Memory&& other) noexcept : block_(std::exchange(other.block_, {})) {}

  Memory& operator=(Memory other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }

  ~Memory() {
    if (block_.handle) {
      memory_pool().release(block_);
    }
  }

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(block_.handle);
  }

  int64_t bytes() const { return block_.bytes; }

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
