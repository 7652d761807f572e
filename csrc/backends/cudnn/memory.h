// One GPU's memory: our own, and what is shared with other libraries.
//
// There is one stream, so a block may be given out again as soon as it is released: whatever uses
// it next is queued behind whatever used it last. Only other streams call for waiting.
#pragma once

#include <deque>

#include "backends/cudnn/context.h"
#include "core/backend.h"
#include "core/pool.h"

namespace gpuops::cudnn {

class Memory final : public Exchange, BufferPool::Allocator {
 public:
  Memory(Backend& device, Context& context);

  std::shared_ptr<Buffer> acquire(int64_t bytes);
  // Where recorded plans work. They all share one block, since they run one after another. Its
  // address changes only when it grows or has been trimmed. Needs a scope.
  std::shared_ptr<Buffer> recording_space(int64_t bytes);

  std::shared_ptr<Buffer> borrow(void* address, std::shared_ptr<void> owner) override;
  void lend(Buffer& buffer, int64_t stream) override;

  // Lets go of borrowed memory that the GPU is done with. Its owners may ask for Python's lock, so
  // this and `trim` must be called outside any scope.
  void return_borrowed();
  void trim();

 private:
  struct DeviceBuffer;

  // Memory that no tensor refers to, but that the GPU may still be at work on.
  struct Retired {
    BufferPool::Block block;
    std::shared_ptr<void> owner;
    Owned<CUevent> done;
  };

  void* allocate(int64_t bytes) noexcept override;
  void free(BufferPool::Block block) noexcept override;
  void retire(DeviceBuffer& buffer) noexcept;
  void reclaim_lent();

  Backend& device_;
  Context& context_;
  BufferPool pool_;
  // A scope guards the rest.
  std::shared_ptr<Buffer> recording_space_;
  std::deque<Retired> borrowed_;  // Oldest first.
  std::atomic<bool> has_borrowed_{false};
  std::vector<Retired> lent_;
  int64_t lent_bytes_ = 0;
};

}  // namespace gpuops::cudnn
