#include "direct3d.h"

void CommandList::open(ID3D12CommandAllocator* allocator) {
  rule(!is_open_, "a list must be closed before it is reset");
  is_open_ = true;
  allocator_ = static_cast<CommandAllocator*>(allocator);
  heap_ = {};
  commands_.clear();
  // Buffers decay to the common state, and one submission ends before the next begins.
  states_.clear();
  read_.clear();
  written_.clear();
}

HRESULT CommandList::Close() {
  return checked([&] { rule(std::exchange(is_open_, false), "only an open list can be closed"); });
}

HRESULT CommandList::Reset(ID3D12CommandAllocator* allocator, ID3D12PipelineState*) {
  return checked([&] { open(allocator); });
}

void CommandList::SetDescriptorHeaps(UINT count, ID3D12DescriptorHeap* const* heaps) {
  heap_ = count == 1 ? static_cast<DescriptorHeap*>(heaps[0]) : nullptr;
}

const Weak<DescriptorHeap>& CommandList::descriptor_heap() const {
  rule(bool(heap_), "a descriptor heap must be set before a dispatch");
  return heap_;
}

void CommandList::ResourceBarrier(UINT count, const D3D12_RESOURCE_BARRIER* barriers) {
  checked_or_removed([&] {
    for (const D3D12_RESOURCE_BARRIER& barrier : std::span(barriers, count)) {
      if (barrier.Type == D3D12_RESOURCE_BARRIER_TYPE_TRANSITION) {
        transition(barrier.Transition);
      } else if (barrier.Type != D3D12_RESOURCE_BARRIER_TYPE_UAV || barrier.UAV.pResource) {
        unexpected("that barrier");
      } else if (!is_planted("no-barrier")) {
        read_.clear();
        written_.clear();
      }
    }
  });
}

void CommandList::transition(const D3D12_RESOURCE_TRANSITION_BARRIER& barrier) {
  if (is_planted("no-transition")) {
    return;
  }
  const auto resource = static_cast<Resource*>(barrier.pResource);
  rule(resource->heap == D3D12_HEAP_TYPE_DEFAULT, "staging buffers never change their state");
  rule(barrier.StateBefore == states_[resource] && barrier.StateAfter != barrier.StateBefore,
       "a transition must lead from the current state to another");
  states_[resource] = barrier.StateAfter;
  read_.erase(resource);
  written_.erase(resource);
  record([resource = Weak(resource)] { resource.get(); });
}

void CommandList::use(Resource* resource, D3D12_RESOURCE_STATES state) {
  if (resource->heap != D3D12_HEAP_TYPE_DEFAULT) {
    const bool is_upload = resource->heap == D3D12_HEAP_TYPE_UPLOAD;
    rule(state == (is_upload ? D3D12_RESOURCE_STATE_COPY_SOURCE : D3D12_RESOURCE_STATE_COPY_DEST),
         "upload buffers can only be copied from, and readback buffers only to");
    return;
  }
  D3D12_RESOURCE_STATES& current = states_[resource];
  current = current == D3D12_RESOURCE_STATE_COMMON ? state : current;
  rule(current == state, "a buffer must be in the state that its use needs");
}

void CommandList::CopyBufferRegion(ID3D12Resource* to, UINT64 to_offset, ID3D12Resource* from,
                                   UINT64 from_offset, UINT64 size) {
  checked_or_removed([&] {
    const Weak source(static_cast<Resource*>(from));
    const Weak destination(static_cast<Resource*>(to));
    rule(size > 0, "a copy must not be empty");
    use(source.get(), D3D12_RESOURCE_STATE_COPY_SOURCE);
    use(destination.get(), D3D12_RESOURCE_STATE_COPY_DEST);
    record([=] {
      std::ranges::copy(source->range(from_offset, size),
                        destination->range(to_offset, size).begin());
    });
  });
}

void CommandList::dispatch(const std::set<Resource*>& read, const std::set<Resource*>& written,
                           Command run) {
  constexpr const char* kRace = "a barrier must lie between dispatches that depend on each other";
  for (Resource* resource : read) {
    use(resource, D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
    rule(!written_.contains(resource), kRace);
  }
  for (Resource* resource : written) {
    use(resource, D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
    rule(!written_.contains(resource) && !read_.contains(resource), kRace);
  }
  read_.insert(read.begin(), read.end());
  written_.insert(written.begin(), written.end());
  record(std::move(run));
}

void CommandList::record(Command command) {
  rule(is_open_, "only an open list takes commands");
  commands_.push_back(std::move(command));
}

CommandList::Command CommandList::submit() {
  rule(!is_open_, "a list must be closed before it is submitted");
  ++allocator_->users;
  return [commands = commands_, allocator = allocator_] {
    for (const Command& command : commands) {
      command();
    }
    --allocator->users;
  };
}
