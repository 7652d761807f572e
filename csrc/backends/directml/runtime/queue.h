#pragma once

#include <deque>
#include <mutex>

#include "backends/directml/runtime/batch.h"

namespace gpuops::directml {

// A device's memory and its one stream of work, safe across threads.
//
// All work runs in order, so memory may go back to its pool as soon as its last use is recorded.
class Queue {
 public:
  explicit Queue(const Device& device);

  const Device& device() const { return device_; }

  Memory allocate(int64_t bytes);
  void trim();

  void upload(const void* source, const Range& to);
  void copy(const Range& from, const Range& to);
  void dispatch(const Dispatch& work, const Bindings& bindings);
  // While the GPU is busy, work is gathered, since each submission costs tens of microseconds.
  void submit_if_idle();

  // These two wait.
  void download(const Range& from, void* destination);
  void synchronize();

 private:
  struct Submission {
    UINT64 fence_value;
    std::unique_ptr<Batch> batch;
  };

  Memory acquire(MemoryPool& pool, int64_t bytes);
  void wait_for(UINT64 fence_value) const;

  // With the lock held.
  Batch& recording(UINT descriptors = 0);
  void submit();
  void recycle();

  const Device& device_;
  MemoryPool memory_;
  MemoryPool uploads_;
  MemoryPool readbacks_;
  ComPtr<ID3D12CommandQueue> queue_;
  ComPtr<ID3D12Fence> fence_;
  ComPtr<IDMLCommandRecorder> recorder_;

  std::mutex mutex_;
  std::unique_ptr<Batch> recording_;
  std::deque<Submission> running_;
  std::vector<std::unique_ptr<Batch>> spare_;
  UINT64 last_fence_value_ = 0;
};

}  // namespace gpuops::directml
