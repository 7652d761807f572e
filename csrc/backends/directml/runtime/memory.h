#pragma once

#include <memory>

#include "backends/directml/runtime/device.h"
#include "core/pool.h"

namespace gpuops::directml {

// A Direct3D buffer, which goes back to its pool when the last owner lets go.
using Memory = std::shared_ptr<ID3D12Resource>;

// Buffers of one heap type. Each is a resource of its own and not a part of a larger one, because
// DirectML allows no resource to be bound as both an input and an output.
class MemoryPool final : BufferPool::Allocator {
 public:
  MemoryPool(const Device& device, D3D12_HEAP_TYPE heap, int64_t idle_limit)
      : device_(device), heap_(heap), pool_(*this, idle_limit) {}

  // The size is rounded up to a multiple of 4, as DirectML's tensors are.
  Memory acquire(int64_t bytes);
  void trim() { pool_.trim(); }

 private:
  void* allocate(int64_t bytes) noexcept override;
  void free(BufferPool::Block block) noexcept override;

  const Device& device_;
  const D3D12_HEAP_TYPE heap_;
  BufferPool pool_;
};

}  // namespace gpuops::directml
