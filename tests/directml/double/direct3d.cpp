// The device, its memory and its queue. Work runs as late as it can, so that whatever the caller
// frees, reuses or reads too early goes wrong.
#include "direct3d.h"

namespace {

std::atomic<UINT64> allocated_bytes{0};

struct Fence final : Object<ID3D12Fence> {
  // Leaves the newest submission running.
  UINT64 GetCompletedValue() override {
    checked_or_removed([&] { reach(signalled - (signalled > 0)); });
    return FAILED(removed_reason) ? UINT64_MAX : completed.load();
  }

  HRESULT SetEventOnCompletion(UINT64 value, HANDLE event) override {
    checked_or_removed([&] {
      rule(!event && value <= signalled, "a wait must be for a value that has been signalled");
      count_event("waits");
      reach(is_planted("no-wait") ? 0 : value);
    });
    return S_OK;
  }

  void reach(UINT64 value) {
    for (; completed < value; work.pop_front()) {
      work.front()();
    }
  }

  std::deque<CommandList::Command> work;
  UINT64 signalled = 0;
  std::atomic<UINT64> completed{0};
};

struct Queue final : Object<ID3D12CommandQueue> {
  void ExecuteCommandLists(UINT count, ID3D12CommandList* const* lists) override {
    checked_or_removed([&] {
      for (ID3D12CommandList* list : std::span(lists, count)) {
        unsignalled.push_back(static_cast<CommandList*>(list)->submit());
      }
    });
  }

  HRESULT Signal(ID3D12Fence* given, UINT64 value) override {
    return checked([&] {
      Fence* fence = static_cast<Fence*>(given);
      std::ranges::move(std::exchange(unsignalled, {}), std::back_inserter(fence->work));
      fence->work.push_back([=] { fence->completed = value; });
      fence->signalled = value;
    });
  }

  std::vector<CommandList::Command> unsignalled;
};

struct Device final : Object<ID3D12Device> {
  HRESULT GetDeviceRemovedReason() override { return removed_reason; }

  UINT GetDescriptorHandleIncrementSize(D3D12_DESCRIPTOR_HEAP_TYPE) override {
    return sizeof(DescriptorHeap::Descriptor);
  }

  HRESULT CreateCommandQueue(const D3D12_COMMAND_QUEUE_DESC*, REFIID id, void** result) override {
    return create<Queue>(id, result);
  }

  HRESULT CreateFence(UINT64 value, D3D12_FENCE_FLAGS, REFIID id, void** result) override {
    return value == 0 ? create<Fence>(id, result) : E_NOTIMPL;
  }

  HRESULT CreateCommandAllocator(D3D12_COMMAND_LIST_TYPE, REFIID id, void** result) override {
    return create<CommandAllocator>(id, result);
  }

  HRESULT CreateCommandList(UINT, D3D12_COMMAND_LIST_TYPE, ID3D12CommandAllocator* allocator,
                            ID3D12PipelineState*, REFIID id, void** result) override {
    return create<CommandList>(id, result, allocator);
  }

  HRESULT CreateDescriptorHeap(const D3D12_DESCRIPTOR_HEAP_DESC* description, REFIID id,
                               void** result) override {
    return create<DescriptorHeap>(id, result, *description);
  }

  HRESULT CreateCommittedResource(const D3D12_HEAP_PROPERTIES* properties, D3D12_HEAP_FLAGS,
                                  const D3D12_RESOURCE_DESC* description,
                                  D3D12_RESOURCE_STATES state, const D3D12_CLEAR_VALUE*, REFIID id,
                                  void** result) override {
    static const UINT64 capacity = std::stoull(setting("MEMORY", "8000000000"));
    if (allocated_bytes + description->Width > capacity) {
      return E_OUTOFMEMORY;
    }
    return create<Resource>(id, result, *properties, *description, state);
  }
};

}  // namespace

Resource::Resource(const D3D12_HEAP_PROPERTIES& properties, const D3D12_RESOURCE_DESC& buffer,
                   D3D12_RESOURCE_STATES state)
    : heap(properties.Type),
      allows_unordered_access(buffer.Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS),
      bytes(buffer.Width, kGarbage) {
  rule(buffer.Dimension == D3D12_RESOURCE_DIMENSION_BUFFER && buffer.Width > 0 &&
           buffer.Height == 1 && buffer.DepthOrArraySize == 1 && buffer.MipLevels == 1 &&
           buffer.Format == DXGI_FORMAT_UNKNOWN && buffer.SampleDesc.Count == 1 &&
           buffer.Layout == D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
       "a buffer must be one row of bytes");
  rule(heap == D3D12_HEAP_TYPE_DEFAULT || !allows_unordered_access,
       "staging buffers allow no unordered access");
  rule(state == (heap == D3D12_HEAP_TYPE_UPLOAD     ? D3D12_RESOURCE_STATE_GENERIC_READ
                 : heap == D3D12_HEAP_TYPE_READBACK ? D3D12_RESOURCE_STATE_COPY_DEST
                                                    : D3D12_RESOURCE_STATE_COMMON),
       "a buffer must start in the state of its heap");
  allocated_bytes += bytes.size();
  count_event("buffers");
}

Resource::~Resource() {
  allocated_bytes -= bytes.size();
}

HRESULT Resource::Map(UINT subresource, const D3D12_RANGE* read, void** address) {
  return checked([&] {
    rule(subresource == 0 && heap != D3D12_HEAP_TYPE_DEFAULT, "only staging buffers can be mapped");
    *address = range(0, read ? read->End : 0).data();
  });
}

std::span<std::byte> Resource::range(UINT64 offset, UINT64 size) {
  rule(offset <= bytes.size() && size <= bytes.size() - offset, "a range must lie in its buffer");
  return std::span(bytes).subspan(offset, size);
}

DescriptorHeap::DescriptorHeap(const D3D12_DESCRIPTOR_HEAP_DESC& description)
    : descriptors(description.NumDescriptors) {
  rule(description.Type == D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV &&
           description.Flags == D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE,
       "DirectML's descriptors must be of type CBV_SRV_UAV, and visible to shaders");
}

std::span<DescriptorHeap::Descriptor> DescriptorHeap::range(const DML_BINDING_TABLE_DESC& table) {
  const UINT64 offset = table.CPUDescriptorHandle.ptr - GetCPUDescriptorHandleForHeapStart().ptr;
  const UINT64 first = offset / sizeof(Descriptor);
  rule(offset == table.GPUDescriptorHandle.ptr - GetGPUDescriptorHandleForHeapStart().ptr &&
           offset % sizeof(Descriptor) == 0 &&
           first + table.SizeInDescriptors <= descriptors.size(),
       "both handles of a binding table must lead to one range of the heap that is set");
  return std::span(descriptors).subspan(first, table.SizeInDescriptors);
}

EXPORT HRESULT D3D12CreateDevice(IUnknown*, D3D_FEATURE_LEVEL, REFIID id, void** result) {
  return create<Device>(id, result);
}
