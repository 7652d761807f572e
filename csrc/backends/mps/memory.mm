#include "backends/mps/memory.h"

#include <cstring>

namespace gpuops::mps {
namespace {

// The part of the GPU's working set that freed buffers may take up while they wait for reuse.
constexpr int64_t kIdleFraction = 4;

struct PooledBuffer final : Buffer {
  PooledBuffer(Backend& backend, BufferPool& pool, BufferPool::Block block)
      : Buffer(backend, block.handle), pool(pool), bytes(block.bytes) {}
  ~PooledBuffer() override { pool.release({handle, bytes}); }

  BufferPool& pool;
  const int64_t bytes;
};

// Read-only, since later commands may read the memory while its user has it.
struct MappedBuffer final : Buffer {
  explicit MappedBuffer(std::shared_ptr<Buffer> owner)
      : Buffer(host(), Allocation::of(owner->handle).contents), owner(std::move(owner)) {
    read_only = true;
  }

  const std::shared_ptr<Buffer> owner;
};

}  // namespace

Memory::Memory(Backend& backend, Queue& queue)
    : backend_(backend),
      queue_(queue),
      pool_(*this,
            static_cast<int64_t>(queue.device().recommendedMaxWorkingSetSize) / kIdleFraction) {}

std::shared_ptr<Buffer> Memory::acquire(int64_t bytes) {
  queue_.require_own_process();
  auto buffer = std::make_shared<PooledBuffer>(backend_, pool_, pool_.acquire(bytes));
  Allocation::of(buffer->handle).era = queue_.era();
  return buffer;
}

void Memory::write(const void* source, const Tensor& destination) {
  const Allocation& allocation = Allocation::of(destination.buffer->handle);
  const int64_t bytes = destination.bytes();
  if (queue_.is_idle(allocation)) {
    std::memcpy(allocation.contents + destination.offset, source, bytes);
    return;
  }
  // Commands for the buffer's last owner have yet to run, so the write takes its turn after them.
  queue_.encode([&](Batch& batch) {
    const id<MTLBuffer> staging = new_buffer(round_up(bytes, 4));
    if (!staging) {
      fail(ErrorKind::Memory, "out of memory: could not allocate ", bytes, " bytes");
    }
    std::memcpy(staging.contents, source, bytes);
    batch.keep(staging);
    const steps::Place place = steps::Place::of(destination);
    batch.copy(staging, 0, batch.use(place, Access::Write), place.offset, bytes);
  });
}

Tensor Memory::map(const Tensor& tensor) {
  queue_.wait_for(Allocation::of(tensor.buffer->handle));
  return {tensor, std::make_shared<MappedBuffer>(tensor.buffer), tensor.offset};
}

void* Memory::allocate(int64_t bytes) noexcept {
  Allocation* allocation = nullptr;
  with_pool([&] {
    if (const id<MTLBuffer> buffer = new_buffer(bytes)) {
      allocation = new (std::nothrow) Allocation{buffer, static_cast<std::byte*>(buffer.contents)};
    }
  });
  return allocation;
}

// A batch that uses the MTLBuffer has a reference of its own.
void Memory::free(BufferPool::Block block) noexcept {
  with_pool([&] { delete &Allocation::of(block.handle); });
}

id<MTLBuffer> Memory::new_buffer(int64_t bytes) const {
  const id<MTLDevice> device = queue_.device();
  if (static_cast<NSUInteger>(bytes) > device.maxBufferLength) {
    return nil;
  }
  return [device newBufferWithLength:bytes options:MTLResourceStorageModeShared];
}

}  // namespace gpuops::mps
