#include "backends/directml/runtime/batch.h"

#include <algorithm>

namespace gpuops::directml {
namespace {

constexpr UINT kUsualDescriptors = 4096;
constexpr auto kHeapType = D3D12_DESCRIPTOR_HEAP_TYPE_CBV_SRV_UAV;

DML_BINDING_DESC describe(const Range& range) {
  return range.Buffer ? DML_BINDING_DESC{DML_BINDING_TYPE_BUFFER, &range}
                      : DML_BINDING_DESC{DML_BINDING_TYPE_NONE, nullptr};
}

std::vector<DML_BINDING_DESC> describe(const std::vector<Range>& ranges) {
  std::vector<DML_BINDING_DESC> descriptions;
  for (const Range& range : ranges) {
    descriptions.push_back(describe(range));
  }
  return descriptions;
}

void fill(IDMLBindingTable& table, const Bindings& bindings, bool is_initializer) {
  const auto input_count = static_cast<UINT>(bindings.inputs.size());
  if (!is_initializer) {
    table.BindInputs(input_count, describe(bindings.inputs).data());
  } else if (input_count > 0) {
    const DML_BUFFER_ARRAY_BINDING array{input_count, bindings.inputs.data()};
    const DML_BINDING_DESC inputs{DML_BINDING_TYPE_BUFFER_ARRAY, &array};
    table.BindInputs(1, &inputs);
  }
  table.BindOutputs(static_cast<UINT>(bindings.outputs.size()), describe(bindings.outputs).data());
  if (const DML_BINDING_DESC temporary = describe(bindings.temporary); temporary.Desc) {
    table.BindTemporaryResource(&temporary);
  }
  if (const DML_BINDING_DESC persistent = describe(bindings.persistent); persistent.Desc) {
    table.BindPersistentResource(&persistent);
  }
}

}  // namespace

Batch::Batch(const Device& device, UINT least_descriptors)
    : device_(device), capacity_(std::max(least_descriptors, kUsualDescriptors)) {
  ID3D12Device& direct3d = device.direct3d();
  device.check(direct3d.CreateCommandAllocator(D3D12_COMMAND_LIST_TYPE_DIRECT,
                                               IID_PPV_ARGS(allocator_.GetAddressOf())),
               "CreateCommandAllocator");
  device.check(direct3d.CreateCommandList(0, D3D12_COMMAND_LIST_TYPE_DIRECT, allocator_.Get(),
                                          nullptr, IID_PPV_ARGS(list_.GetAddressOf())),
               "CreateCommandList");
  const D3D12_DESCRIPTOR_HEAP_DESC heap{.Type = kHeapType,
                                        .NumDescriptors = capacity_,
                                        .Flags = D3D12_DESCRIPTOR_HEAP_FLAG_SHADER_VISIBLE};
  device.check(direct3d.CreateDescriptorHeap(&heap, IID_PPV_ARGS(descriptors_.GetAddressOf())),
               "CreateDescriptorHeap");
  list_->SetDescriptorHeaps(1, descriptors_.GetAddressOf());
}

bool Batch::is_full() const {
  return dispatches_.size() + staging_.size() >= 64 || staged_bytes_ >= (32 << 20);
}

void Batch::upload(Memory staging, const Range& to) {
  transition(to.Buffer, D3D12_RESOURCE_STATE_COPY_DEST);
  list_->CopyBufferRegion(to.Buffer, to.Offset, staging.get(), 0, to.SizeInBytes);
  hold(std::move(staging), to.SizeInBytes);
}

void Batch::download(const Range& from, Memory staging) {
  transition(from.Buffer, D3D12_RESOURCE_STATE_COPY_SOURCE);
  list_->CopyBufferRegion(staging.get(), 0, from.Buffer, from.Offset, from.SizeInBytes);
  hold(std::move(staging), from.SizeInBytes);
}

void Batch::copy(const Range& from, const Range& to) {
  transition(from.Buffer, D3D12_RESOURCE_STATE_COPY_SOURCE);
  transition(to.Buffer, D3D12_RESOURCE_STATE_COPY_DEST);
  list_->CopyBufferRegion(to.Buffer, to.Offset, from.Buffer, from.Offset, from.SizeInBytes);
}

void Batch::dispatch(IDMLCommandRecorder& recorder, const Dispatch& work,
                     const Bindings& bindings) {
  const ComPtr<IDMLBindingTable> table = create_table(work);
  fill(*table.Get(), bindings, work.initialized.Get() != nullptr);
  const auto make_ready = [&](const Range& range) {
    if (range.Buffer) {
      transition(range.Buffer, D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
    }
  };
  std::ranges::for_each(bindings.inputs, make_ready);
  std::ranges::for_each(bindings.outputs, make_ready);
  make_ready(bindings.temporary);
  make_ready(bindings.persistent);
  dispatches_.push_back(work);
  recorder.RecordDispatch(list_.Get(), work.dispatchable.Get(), table.Get());
  // For every resource: a dispatch is a whole graph, on which the next nearly always depends.
  const D3D12_RESOURCE_BARRIER barrier{.Type = D3D12_RESOURCE_BARRIER_TYPE_UAV};
  list_->ResourceBarrier(1, &barrier);
}

ID3D12CommandList* Batch::close() {
  device_.check(list_->Close(), "Close");
  return list_.Get();
}

void Batch::release() {
  uses_.clear();
  dispatches_.clear();
  staging_.clear();
  used_descriptors_ = 0;
  staged_bytes_ = 0;
}

void Batch::reopen() {
  device_.check(allocator_->Reset(), "Reset");
  device_.check(list_->Reset(allocator_.Get(), nullptr), "Reset");
  list_->SetDescriptorHeaps(1, descriptors_.GetAddressOf());
}

void Batch::transition(ID3D12Resource* resource, D3D12_RESOURCE_STATES state) {
  Use& use = uses_[resource];
  use.resource = resource;
  if (use.state != state) {
    D3D12_RESOURCE_BARRIER barrier{.Type = D3D12_RESOURCE_BARRIER_TYPE_TRANSITION};
    barrier.Transition = {resource, D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, use.state, state};
    list_->ResourceBarrier(1, &barrier);
    use.state = state;
  }
}

ComPtr<IDMLBindingTable> Batch::create_table(const Dispatch& work) {
  DML_BINDING_TABLE_DESC description{.Dispatchable = work.dispatchable.Get(),
                                     .SizeInDescriptors = work.descriptor_count};
#if defined(_WIN32) && !defined(_MSC_VER)
  descriptors_->GetCPUDescriptorHandleForHeapStart(&description.CPUDescriptorHandle);
  descriptors_->GetGPUDescriptorHandleForHeapStart(&description.GPUDescriptorHandle);
#else
  description.CPUDescriptorHandle = descriptors_->GetCPUDescriptorHandleForHeapStart();
  description.GPUDescriptorHandle = descriptors_->GetGPUDescriptorHandleForHeapStart();
#endif
  const size_t offset =
      size_t{used_descriptors_} * device_.direct3d().GetDescriptorHandleIncrementSize(kHeapType);
  description.CPUDescriptorHandle.ptr += offset;
  description.GPUDescriptorHandle.ptr += offset;
  ComPtr<IDMLBindingTable> table;
  device_.check(
      device_.directml().CreateBindingTable(&description, IID_PPV_ARGS(table.GetAddressOf())),
      "CreateBindingTable");
  used_descriptors_ += work.descriptor_count;
  return table;
}

void Batch::hold(Memory staging, UINT64 bytes) {
  staging_.push_back(std::move(staging));
  staged_bytes_ += bytes;
}

}  // namespace gpuops::directml
