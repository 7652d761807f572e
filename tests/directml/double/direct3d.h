// The Direct3D 12 objects that DirectML works with.
#pragma once

#include "com.h"

struct Resource final : Object<ID3D12Resource> {
  Resource(const D3D12_HEAP_PROPERTIES& properties, const D3D12_RESOURCE_DESC& description,
           D3D12_RESOURCE_STATES state);
  ~Resource() override;

  HRESULT Map(UINT subresource, const D3D12_RANGE* read, void** address) override;
  void Unmap(UINT, const D3D12_RANGE*) override {}

  std::span<std::byte> range(UINT64 offset, UINT64 size);

  const D3D12_HEAP_TYPE heap;
  const bool allows_unordered_access;
  std::vector<std::byte> bytes;
};

// A descriptor holds whatever DirectML last wrote to it.
struct DescriptorHeap final : Object<ID3D12DescriptorHeap> {
  using Descriptor = std::shared_ptr<const void>;

  explicit DescriptorHeap(const D3D12_DESCRIPTOR_HEAP_DESC& description);

  D3D12_CPU_DESCRIPTOR_HANDLE GetCPUDescriptorHandleForHeapStart() override {
    return {reinterpret_cast<SIZE_T>(descriptors.data())};
  }
  D3D12_GPU_DESCRIPTOR_HANDLE GetGPUDescriptorHandleForHeapStart() override {
    return {~reinterpret_cast<UINT64>(descriptors.data()) >> 1};
  }

  // Checks that the table lies in this heap.
  std::span<Descriptor> range(const DML_BINDING_TABLE_DESC& table);

  std::vector<Descriptor> descriptors;
};

struct CommandAllocator final : Object<ID3D12CommandAllocator> {
  HRESULT Reset() override {
    return checked([&] { rule(users == 0, "an allocator must not be reset while it is in use"); });
  }

  int users = 0;
};

// Follows the state of each buffer, and which reads and writes no barrier has yet ordered.
class CommandList final : public Object<ID3D12GraphicsCommandList> {
 public:
  using Command = std::function<void()>;

  explicit CommandList(ID3D12CommandAllocator* allocator) { open(allocator); }

  HRESULT Close() override;
  HRESULT Reset(ID3D12CommandAllocator* allocator, ID3D12PipelineState*) override;
  void SetDescriptorHeaps(UINT count, ID3D12DescriptorHeap* const* heaps) override;
  void ResourceBarrier(UINT count, const D3D12_RESOURCE_BARRIER* barriers) override;
  void CopyBufferRegion(ID3D12Resource* to, UINT64 to_offset, ID3D12Resource* from,
                        UINT64 from_offset, UINT64 size) override;

  const Weak<DescriptorHeap>& descriptor_heap() const;
  void dispatch(const std::set<Resource*>& read, const std::set<Resource*>& written, Command run);
  // What the GPU is to do for this list.
  Command submit();

 private:
  void open(ID3D12CommandAllocator* allocator);
  void use(Resource* resource, D3D12_RESOURCE_STATES state);
  void transition(const D3D12_RESOURCE_TRANSITION_BARRIER& barrier);
  void record(Command command);

  bool is_open_ = false;
  Weak<CommandAllocator> allocator_;
  Weak<DescriptorHeap> heap_;
  std::vector<Command> commands_;
  std::map<Resource*, D3D12_RESOURCE_STATES> states_;
  std::set<Resource*> read_;
  std::set<Resource*> written_;
};
