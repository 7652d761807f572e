#include "core/pool.h"

#include <bit>

#include "core/dims.h"
#include "core/error.h"

namespace gpuops {
namespace {

// Eight sizes to the octave, so that nearly equal requests share blocks.
int64_t size_class(int64_t bytes) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(octave / 8, 64));
}

}  // namespace

BufferPool::BufferPool(Allocator& allocator, int64_t limit) : allocator_(allocator), limit_(limit) {
  idle_.reserve(2 * kMaxIdleBlocks);
}

BufferPool::Block BufferPool::acquire(int64_t bytes) {
  const int64_t size = size_class(bytes);
  if (const Block idle = take_best(size, 2 * size); idle.handle) {
    return idle;
  }
  // The new block can serve whatever a somewhat smaller one did. Letting that one go keeps the
  // pool from collecting a block of every size when shapes change from step to step.
  if (const Block superseded = take_best(size / 2, size); superseded.handle) {
    allocator_.free(superseded);
  }
  void* handle = allocator_.allocate(size);
  if (!handle) {
    trim();
    handle = allocator_.allocate(size);
  }
  if (!handle) {
    fail(ErrorKind::Memory, "out of memory: could not allocate ", bytes, " bytes");
  }
  return {handle, size};
}

void BufferPool::release(Block block) noexcept {
  {
    std::lock_guard lock(mutex_);
    if (block.bytes <= limit_ && idle_.size() < idle_.capacity()) {
      idle_.push_back(block);
      idle_bytes_ += block.bytes;
      if (idle_bytes_ <= limit_ && idle_.size() <= kMaxIdleBlocks) {
        return;
      }
      block = take(idle_.begin());
    }
  }
  for (; block.handle; block = take_oldest_above(limit_)) {
    allocator_.free(block);
  }
}

void BufferPool::trim() noexcept {
  for (Block block = take_oldest_above(0); block.handle; block = take_oldest_above(0)) {
    allocator_.free(block);
  }
}

int64_t BufferPool::idle_bytes() {
  std::lock_guard lock(mutex_);
  return idle_bytes_;
}

// The smallest block in the range; of equals the newest, which is likeliest to be in cache.
BufferPool::Block BufferPool::take_best(int64_t fewest_bytes, int64_t most_bytes) {
  std::lock_guard lock(mutex_);
  auto best = idle_.end();
  for (auto block = idle_.end(); block != idle_.begin() && most_bytes >= fewest_bytes;) {
    --block;
    if (block->bytes >= fewest_bytes && block->bytes <= most_bytes) {
      best = block;
      most_bytes = block->bytes - 1;
    }
  }
  return best == idle_.end() ? Block{} : take(best);
}

BufferPool::Block BufferPool::take_oldest_above(int64_t limit) {
  std::lock_guard lock(mutex_);
  return idle_bytes_ > limit ? take(idle_.begin()) : Block{};
}

BufferPool::Block BufferPool::take(std::vector<Block>::iterator position) {
  const Block block = *position;
  idle_.erase(position);
  idle_bytes_ -= block.bytes;
  return block;
}

}  // namespace gpuops
