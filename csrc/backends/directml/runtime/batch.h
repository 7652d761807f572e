#pragma once

#include <unordered_map>
#include <vector>

#include "backends/directml/runtime/memory.h"

namespace gpuops::directml {

// Bytes of a buffer. One without a buffer binds nothing.
using Range = DML_BUFFER_BINDING;

// What one dispatch reads and writes.
struct Bindings {
  std::vector<Range> inputs;
  std::vector<Range> outputs;
  Range temporary = {};
  Range persistent = {};
};

// A compiled operator, or the initializer of one.
struct Dispatch {
  ComPtr<IDMLDispatchable> dispatchable;
  UINT descriptor_count = 0;
  ComPtr<IDMLCompiledOperator> initialized = {};  // Null unless this is an initializer.
};

// One command list, with all that has to live until the GPU has run it. Commands take effect in the
// order in which they are recorded.
class Batch {
 public:
  Batch(const Device& device, UINT least_descriptors);

  bool has_room(UINT descriptors) const { return descriptors <= capacity_ - used_descriptors_; }
  // Whether it holds enough to be worth submitting though the GPU is busy.
  bool is_full() const;

  // `staging` is in an upload or readback heap.
  void upload(Memory staging, const Range& to);
  void download(const Range& from, Memory staging);
  void copy(const Range& from, const Range& to);
  void dispatch(IDMLCommandRecorder& recorder, const Dispatch& work, const Bindings& bindings);

  ID3D12CommandList* close();
  // Once the GPU has run it: lets go of what it held, and then starts it anew.
  void release();
  void reopen();

 private:
  struct Use {
    ComPtr<ID3D12Resource> resource;
    // Buffers fall back to this state between submissions.
    D3D12_RESOURCE_STATES state = D3D12_RESOURCE_STATE_COMMON;
  };

  void transition(ID3D12Resource* resource, D3D12_RESOURCE_STATES state);
  ComPtr<IDMLBindingTable> create_table(const Dispatch& work);
  void hold(Memory staging, UINT64 bytes);

  const Device& device_;
  const UINT capacity_;
  ComPtr<ID3D12CommandAllocator> allocator_;
  ComPtr<ID3D12GraphicsCommandList> list_;
  ComPtr<ID3D12DescriptorHeap> descriptors_;
  UINT used_descriptors_ = 0;
  std::unordered_map<ID3D12Resource*, Use> uses_;
  std::vector<Dispatch> dispatches_;
  std::vector<Memory> staging_;
  UINT64 staged_bytes_ = 0;
};

}  // namespace gpuops::directml
