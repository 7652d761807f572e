// Buffers that the CPU and the GPU share. For .mm files only.
#pragma once

#include "backends/mps/queue.h"
#include "core/pool.h"

namespace gpuops::mps {

class Memory final : private BufferPool::Allocator {
 public:
  Memory(Backend& backend, Queue& queue);

  std::shared_ptr<Buffer> acquire(int64_t bytes);
  void trim() { pool_.trim(); }

  // Does not wait.
  void write(const void* source, const Tensor& dense_destination);
  // The same memory as a tensor on the CPU, once it has been written.
  Tensor map(const Tensor& tensor);

 private:
  void* allocate(int64_t bytes) noexcept override;
  void free(BufferPool::Block block) noexcept override;
  // Nil if memory has run out.
  id<MTLBuffer> new_buffer(int64_t bytes) const;

  Backend& backend_;
  Queue& queue_;
  BufferPool pool_;
};

}  // namespace gpuops::mps
