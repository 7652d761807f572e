#include "backends/directml/runtime/queue.h"

#include <cstring>

#include "core/error.h"

namespace gpuops::directml {
namespace {

constexpr int64_t kIdleBytes = int64_t{1} << 30;
constexpr int64_t kIdleStagingBytes = int64_t{128} << 20;
// A host that runs further ahead than this waits, so that what it holds for the GPU is bounded.
constexpr size_t kMostSubmissions = 64;

// A staging buffer as the host sees it, for the life of this object.
class Mapping {
 public:
  Mapping(const Device& device, ID3D12Resource& resource, size_t bytes_read, size_t bytes_written)
      : resource_(resource), written_{0, bytes_written} {
    const D3D12_RANGE read{0, bytes_read};
    device.check(resource.Map(0, &read, &address_), "Map");
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { resource_.Unmap(0, &written_); }

  void* address() const { return address_; }

 private:
  ID3D12Resource& resource_;
  const D3D12_RANGE written_;
  void* address_ = nullptr;
};

}  // namespace

Queue::Queue(const Device& device)
    : device_(device),
      memory_(device, D3D12_HEAP_TYPE_DEFAULT, kIdleBytes),
      uploads_(device, D3D12_HEAP_TYPE_UPLOAD, kIdleStagingBytes),
      readbacks_(device, D3D12_HEAP_TYPE_READBACK, kIdleStagingBytes) {
  const D3D12_COMMAND_QUEUE_DESC description{.Type = D3D12_COMMAND_LIST_TYPE_DIRECT};
  ID3D12Device& direct3d = device.direct3d();
  device.check(direct3d.CreateCommandQueue(&description, IID_PPV_ARGS(queue_.GetAddressOf())),
               "CreateCommandQueue");
  device.check(direct3d.CreateFence(0, D3D12_FENCE_FLAG_NONE, IID_PPV_ARGS(fence_.GetAddressOf())),
               "CreateFence");
  device.check(device.directml().CreateCommandRecorder(IID_PPV_ARGS(recorder_.GetAddressOf())),
               "CreateCommandRecorder");
}

Memory Queue::allocate(int64_t bytes) {
  return acquire(memory_, bytes);
}

void Queue::trim() {
  synchronize();
  for (MemoryPool* pool : {&memory_, &uploads_, &readbacks_}) {
    pool->trim();
  }
}

void Queue::upload(const void* source, const Range& to) {
  Memory staging = acquire(uploads_, static_cast<int64_t>(to.SizeInBytes));
  std::memcpy(Mapping(device_, *staging, 0, to.SizeInBytes).address(), source, to.SizeInBytes);
  const std::lock_guard lock(mutex_);
  recording().upload(std::move(staging), to);
}

void Queue::copy(const Range& from, const Range& to) {
  const std::lock_guard lock(mutex_);
  recording().copy(from, to);
}

void Queue::dispatch(const Dispatch& work, const Bindings& bindings) {
  const std::lock_guard lock(mutex_);
  recording(work.descriptor_count).dispatch(*recorder_.Get(), work, bindings);
}

void Queue::submit_if_idle() {
  const std::lock_guard lock(mutex_);
  recycle();
  if (running_.empty()) {
    submit();
  }
}

void Queue::download(const Range& from, void* destination) {
  const Memory staging = acquire(readbacks_, static_cast<int64_t>(from.SizeInBytes));
  {
    const std::lock_guard lock(mutex_);
    recording().download(from, staging);
  }
  synchronize();
  std::memcpy(destination, Mapping(device_, *staging, from.SizeInBytes, 0).address(),
              from.SizeInBytes);
}

void Queue::synchronize() {
  std::unique_lock lock(mutex_);
  submit();
  const UINT64 fence_value = last_fence_value_;
  lock.unlock();
  wait_for(fence_value);
  lock.lock();
  recycle();
}

Memory Queue::acquire(MemoryPool& pool, int64_t bytes) {
  try {
    return pool.acquire(bytes);
  } catch (const Error&) {
    trim();  // Work that has yet to run may be all that holds the memory.
    return pool.acquire(bytes);
  }
}

void Queue::wait_for(UINT64 fence_value) const {
  // Without an event, this blocks. The removal of the device ends the wait too.
  device_.check(fence_->SetEventOnCompletion(fence_value, nullptr), "SetEventOnCompletion");
  device_.check_not_removed();
}

Batch& Queue::recording(UINT descriptors) {
  if (recording_ && !recording_->is_full() && recording_->has_room(descriptors)) {
    return *recording_;
  }
  submit();
  if (running_.size() >= kMostSubmissions) {
    wait_for(running_.front().fence_value);
  }
  recycle();
  std::unique_ptr<Batch> batch;
  if (!spare_.empty()) {
    batch = std::move(spare_.back());
    spare_.pop_back();
  }
  if (batch && batch->has_room(descriptors)) {
    batch->reopen();
  } else {
    batch = std::make_unique<Batch>(device_, descriptors);
  }
  recording_ = std::move(batch);
  return *recording_;
}

void Queue::submit() {
  if (!recording_) {
    return;
  }
  // A binding that DirectML refuses removes its device, and is reported in no other way.
  device_.check_not_removed();
  ID3D12CommandList* list = recording_->close();
  running_.push_back({++last_fence_value_, std::move(recording_)});
  queue_->ExecuteCommandLists(1, &list);
  device_.check(queue_->Signal(fence_.Get(), last_fence_value_), "Signal");
}

void Queue::recycle() {
  const UINT64 reached = fence_->GetCompletedValue();
  for (; !running_.empty() && running_.front().fence_value <= reached; running_.pop_front()) {
    running_.front().batch->release();
    spare_.push_back(std::move(running_.front().batch));
  }
}

}  // namespace gpuops::directml
