#include "backends/cpu/memory.h"

#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "core/dims.h"

namespace gpuops::cpu {
namespace {

constexpr int64_t kIdleLimit = int64_t{1} << 30;
constexpr std::align_val_t kCacheLine{64};

class SystemAllocator final : public BufferPool::Allocator {
 public:
  void* allocate(int64_t bytes) noexcept override {
#ifdef __linux__
    if (bytes >= kHugePage / 2) {
      return map_huge_pages(round_up(bytes, kHugePage));
    }
#endif
    return ::operator new(static_cast<size_t>(bytes), kCacheLine, std::nothrow);
  }

  void free(BufferPool::Block block) noexcept override {
    mark_in_use(block, block.bytes);
#ifdef __linux__
    if (block.bytes >= kHugePage / 2) {
      munmap(block.handle, round_up(block.bytes, kHugePage));
      return;
    }
#endif
    ::operator delete(block.handle, kCacheLine);
  }

 private:
#ifdef __linux__
  static constexpr int64_t kHugePage = 2 << 20;

  // Huge pages spare large arrays their TLB misses and nearly all of their page faults.
  static void* map_huge_pages(int64_t bytes) {
    void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
      return nullptr;
    }
    const int64_t head = -reinterpret_cast<intptr_t>(mapped) & (kHugePage - 1);
    std::byte* aligned = static_cast<std::byte*>(mapped) + head;
    if (head > 0) {
      munmap(mapped, head);
    }
    munmap(aligned + bytes, kHugePage - head);
    madvise(aligned, bytes, MADV_HUGEPAGE);
    return aligned;
  }
#endif
};

// Larger blocks do not stay in a cache anyway, and go back to the shared pool.
constexpr int64_t kLargestKept = 2 << 20;
constexpr int kKeptBlocks = 16;

// By depth of nesting.
struct ThreadScratch {
  Memory kept[kKeptBlocks];
  int depth = 0;
};
thread_local ThreadScratch thread_scratch;

}  // namespace

BufferPool& memory_pool() {
  // Never destroyed: tensors may be freed at any point of the process's exit.
  static BufferPool& pool = *new BufferPool(*new SystemAllocator, kIdleLimit);
  return pool;
}

ScratchBytes::ScratchBytes(int64_t bytes) {
  ThreadScratch& scratch = thread_scratch;
  if (scratch.depth < kKeptBlocks && scratch.kept[scratch.depth].bytes() >= bytes) {
    memory_ = std::move(scratch.kept[scratch.depth]);
    mark_in_use(memory_.block(), bytes);
  } else {
    memory_ = Memory(bytes);
  }
  ++scratch.depth;
}

ScratchBytes::~ScratchBytes() {
  ThreadScratch& scratch = thread_scratch;
  if (--scratch.depth < kKeptBlocks && memory_.bytes() <= kLargestKept) {
    scratch.kept[scratch.depth] = std::move(memory_);
  }
}

}  // namespace gpuops::cpu
