#include "backends/cudnn/memory.h"

#include <utility>

namespace gpuops::cudnn {

struct Memory::DeviceBuffer final : Buffer {
  DeviceBuffer(Memory& memory, BufferPool::Block block, std::shared_ptr<void> owner)
      : Buffer(memory.device_, block.handle),
        memory(memory),
        block(block),
        owner(std::move(owner)) {}
  ~DeviceBuffer() override { memory.retire(*this); }

  Memory& memory;
  BufferPool::Block block;
  std::shared_ptr<void> owner;  // Null for a block of the pool.
  std::atomic<bool> is_lent{false};
};

// Other libraries in the process cannot ask for idle blocks back, so they are limited.
Memory::Memory(Backend& device, Context& context)
    : device_(device), context_(context), pool_(*this, context.memory_bytes / 4) {}

void* Memory::allocate(int64_t bytes) noexcept {
  CUdeviceptr address = 0;
  return api().cuMemAlloc(&address, static_cast<size_t>(bytes)) == CUDA_SUCCESS
             ? reinterpret_cast<void*>(address)
             : nullptr;
}

void Memory::free(BufferPool::Block block) noexcept {
  context_.clean_up([&] {
    api().cuStreamSynchronize(nullptr);
    api().cuMemFree(address_of(block.handle));
  });
}

std::shared_ptr<Buffer> Memory::acquire(int64_t bytes) {
  const Context::Scope scope(context_);
  BufferPool::Block block;
  try {
    block = pool_.acquire(bytes);
  } catch (const Error&) {
    reclaim_lent();  // This also reports a device that has failed and is not just full.
    recording_space_.reset();
    block = pool_.acquire(bytes);
  }
  return std::make_shared<DeviceBuffer>(*this, block, nullptr);
}

std::shared_ptr<Buffer> Memory::recording_space(int64_t bytes) {
  if (!recording_space_ || static_cast<DeviceBuffer&>(*recording_space_).block.bytes < bytes) {
    recording_space_.reset();
    recording_space_ = acquire(bytes);
  }
  return recording_space_;
}

std::shared_ptr<Buffer> Memory::borrow(void* address, std::shared_ptr<void> owner) {
  return std::make_shared<DeviceBuffer>(*this, BufferPool::Block{address, 0}, std::move(owner));
}

void Memory::lend(Buffer& buffer, int64_t stream) {
  constexpr int64_t kNoWait = -1;
  constexpr int64_t kLegacyDefault = 1;
  if (stream == kLegacyDefault) {
    return;
  }
  static_cast<DeviceBuffer&>(buffer).is_lent = true;
  if (stream != kNoWait) {
    const Context::Scope scope(context_);
    GPUOPS_CALL(cuStreamWaitEvent, reinterpret_cast<CUstream>(stream),
                context_.record_event().get(), 0);
  }
}

// A stream that memory was lent to may be gone by now, and cannot be asked. So such memory is
// collected, and freed after one wait for the whole device.
void Memory::retire(DeviceBuffer& buffer) noexcept {
  constexpr int64_t kMostLentBytes = 256 << 20;
  constexpr size_t kMostLentBlocks = 1024;
  if (!buffer.is_lent && !buffer.owner) {
    pool_.release(buffer.block);
    return;
  }
  const bool is_borrowed = buffer.owner != nullptr;
  context_.clean_up([&] {
    if (!buffer.is_lent) {
      Owned<CUevent> done = context_.record_event();
      borrowed_.push_back({{}, std::move(buffer.owner), std::move(done)});
      has_borrowed_ = true;
      return;
    }
    lent_.push_back({buffer.block, std::move(buffer.owner), nullptr});
    lent_bytes_ += buffer.block.bytes;
    if (is_borrowed || lent_bytes_ > kMostLentBytes || lent_.size() > kMostLentBlocks) {
      reclaim_lent();
    }
  });
  if (is_borrowed) {  // Callers hold a borrowed input for longer than any scope lasts.
    return_borrowed();
  }
}

void Memory::reclaim_lent() {
  GPUOPS_CALL(cuCtxSynchronize);
  lent_bytes_ = 0;
  for (Retired& retired : std::exchange(lent_, {})) {
    if (retired.owner) {
      borrowed_.push_front(std::move(retired));
      has_borrowed_ = true;
    } else {
      pool_.release(retired.block);
    }
  }
}

void Memory::return_borrowed() {
  if (!has_borrowed_) {
    return;
  }
  std::vector<std::shared_ptr<void>> owners;
  context_.clean_up([&] {
    for (; !borrowed_.empty(); borrowed_.pop_front()) {
      Retired& oldest = borrowed_.front();
      if (oldest.done && api().cuEventQuery(oldest.done.get()) == CUDA_ERROR_NOT_READY) {
        break;
      }
      owners.push_back(std::move(oldest.owner));
    }
    has_borrowed_ = !borrowed_.empty();
  });
}

void Memory::trim() {
  if (context_.is_started()) {
    const Context::Scope scope(context_);
    reclaim_lent();
    recording_space_.reset();
    pool_.trim();
  }
  return_borrowed();
}

}  // namespace gpuops::cudnn
