#include "backends/mps/queue.h"

#include <utility>

#include "core/settings.h"

namespace gpuops::mps {
namespace {

// Enough to spread the cost of a commit, and few enough that the GPU starts early.
constexpr int kBatchSize = 64;
// A batch holds on to memory until it has run, so the CPU may get only this far ahead.
constexpr int64_t kMostRunning = 16;

void require_era(const Allocation& allocation, int64_t era) {
  if (allocation.era != era) {
    fail(ErrorKind::Device, "this array was lost when work on the GPU failed; make it again");
  }
}

}  // namespace

Batch::Batch(id<MTLCommandQueue> queue, int64_t number, int64_t era)
    : number_(number),
      era_(era),
      commands_(made([MPSCommandBuffer commandBufferFromCommandQueue:queue], "a command buffer")) {
  note_root();
}

id<MTLBuffer> Batch::use(steps::Place place, Access access) {
  Allocation& allocation = Allocation::of(place.handle);
  require_era(allocation, era_);
  if (std::exchange(allocation.last_use, number_) != number_) {
    keep(allocation.buffer);
  }
  if (access == Access::Write) {
    allocation.last_write = number_;
  }
  return allocation.buffer;
}

id<MTLComputeCommandEncoder> Batch::shader_encoder() {
  if (!encoder_) {
    encoder_ = made([commands_ computeCommandEncoder], "a compute encoder");
  }
  return encoder_;
}

MPSCommandBuffer* Batch::commands() {
  if (encoder_) {
    [encoder_ endEncoding];
    encoder_ = nil;
  }
  return commands_;
}

void Batch::copy(id<MTLBuffer> from, int64_t from_offset, id<MTLBuffer> to, int64_t to_offset,
                 int64_t bytes) {
  const id<MTLBlitCommandEncoder> blit = made([commands() blitCommandEncoder], "a blit encoder");
  [blit copyFromBuffer:from
           sourceOffset:from_offset
               toBuffer:to
      destinationOffset:to_offset
                   size:round_up(bytes, 4)];
  [blit endEncoding];
}

void Batch::note_root() {
  if (roots_.empty() || roots_.back() != commands_.rootCommandBuffer) {
    roots_.push_back(commands_.rootCommandBuffer);
  }
}

void Batch::commit() {
  note_root();
  [commands() commit];
}

bool Batch::is_done() const {
  return roots_.back().status >= MTLCommandBufferStatusCompleted;
}

std::optional<std::string> Batch::finish() const {
  std::optional<std::string> reason;
  for (id<MTLCommandBuffer> root : roots_) {
    [root waitUntilCompleted];
    if (!reason && root.status == MTLCommandBufferStatusError) {
      reason = reason_of(root.error);
    }
  }
  return reason ? reason : errors_->reason();
}

Queue::Queue(id<MTLDevice> device)
    : device_(device), queue_(made([device newCommandQueue], "a command queue")) {}

void Queue::require_own_process() const {
  if (getpid() != process_) {
    fail(ErrorKind::Device, "Metal does not work after a fork; start processes with 'spawn'");
  }
}

void Queue::encode(const std::function<void(Batch&)>& add_commands) {
  exclusively([&] {
    if (!open_) {
      open_ = std::make_unique<Batch>(queue_, ++newest_, era_);
    }
    add_commands(*open_);
    open_->note_root();
    if (++open_->size_ == kBatchSize) {
      commit();
      retire(newest_ - kMostRunning);
    }
  });
}

bool Queue::is_idle(const Allocation& allocation) {
  bool is_idle = false;
  exclusively([&] { is_idle = allocation.last_use <= retired_; });
  return is_idle;
}

void Queue::wait_for(const Allocation& allocation) {
  exclusively([&] {
    require_era(allocation, era_);
    if (allocation.last_write == newest_) {
      commit();
    }
    retire(allocation.last_write);
  });
}

void Queue::wait_for_all() {
  exclusively([&] {
    commit();
    retire(newest_);
  });
}

void Queue::exclusively(const std::function<void()>& function) {
  require_own_process();
  std::lock_guard lock(mutex_);
  with_pool(function);
}

void Queue::commit() {
  if (open_) {
    open_->commit();
    running_.push_back(std::move(open_));
  }
}

void Queue::retire(int64_t number) {
  while (!running_.empty() &&
         (running_.front()->number_ <= number || running_.front()->is_done())) {
    if (const std::optional<std::string> reason = running_.front()->finish()) {
      begin_new_era(*reason);
    }
    retired_ = running_.front()->number_;
    running_.pop_front();
  }
}

void Queue::begin_new_era(const std::string& reason) {
  commit();
  for (; !running_.empty(); running_.pop_front()) {
    running_.front()->finish();
  }
  retired_ = newest_;
  ++era_;
  invalidate_plans();  // Their constants are lost too.
  fail(ErrorKind::Device, "work on the GPU failed: ", reason,
       ". The arrays that were on it are lost; new ones can be made");
}

}  // namespace gpuops::mps
