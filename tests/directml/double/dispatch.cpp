#include "dispatch.h"

namespace {

void check_binding(const Bound& bound, UINT64 bytes, UINT64 alignment) {
  rule(bool(bound.resource) == (bytes > 0), "all that is needed must be bound, and nothing else");
  if (bound.resource) {
    rule(bound.resource->heap == D3D12_HEAP_TYPE_DEFAULT && bound.resource->allows_unordered_access,
         "a bound buffer must be in a default heap, and allow unordered access");
    rule(bound.offset % alignment == 0, "a binding must be aligned");
    rule(bound.size >= bytes && bound.address(), "a binding must cover its tensor");
  }
}

// Only those are bound whose ownership is as given.
void check_tensors(const std::vector<Bound>& bound, const std::vector<OptionalTensor>& tensors,
                   bool is_owned) {
  rule(bound.size() == tensors.size(), "there must be one binding for each tensor");
  for (size_t index = 0; index < bound.size(); ++index) {
    const OptionalTensor& tensor = tensors[index];
    check_binding(bound[index], tensor && tensor->is_owned == is_owned ? tensor->bytes : 0,
                  DML_MINIMUM_BUFFER_TENSOR_ALIGNMENT);
  }
}

void check_resources(const Bindings& bindings, const DML_BINDING_PROPERTIES& needs) {
  check_binding(bindings.temporary, needs.TemporaryResourceSize, DML_TEMPORARY_BUFFER_ALIGNMENT);
  check_binding(bindings.persistent, needs.PersistentResourceSize, DML_PERSISTENT_BUFFER_ALIGNMENT);
}

std::vector<std::byte*> addresses(const std::vector<Bound>& bound) {
  std::vector<std::byte*> result;
  std::ranges::transform(bound, std::back_inserter(result), &Bound::address);
  return result;
}

void scribble(const Bound& bound) {
  std::fill_n(bound.address(), bound.size, kGarbage);
}

}  // namespace

// What it needs varies from graph to graph, so that callers meet every case.
CompiledGraph::CompiledGraph(const DML_GRAPH_DESC& description) : graph(description) {
  needs = {UINT(4 * graph.size()), 256 * (graph.size() - 1), graph.size() % 3 == 0 ? 256u : 0u};
  for (size_t index = 0; index < graph.inputs().size(); ++index) {
    if (const OptionalTensor& input = graph.inputs()[index]; input && input->is_owned) {
      owned_offsets[index] = needs.PersistentResourceSize;
      needs.PersistentResourceSize += (input->bytes + 15) / 16 * 16;
      count_event("owned tensors");
    }
  }
  count_event("graphs");
}

CommandList::Command CompiledGraph::prepare(const Bindings& bindings) {
  rule(!bindings.has_input_array, "only an initializer takes an array of buffers");
  check_tensors(bindings.inputs, graph.inputs(), false);
  check_tensors(bindings.outputs, graph.outputs(), false);
  check_resources(bindings, needs);
  count_event("dispatches");
  return [self = Weak(this), bindings] {
    rule(self->is_initialized, "an operator must be initialized before it runs");
    rule(self->persistent == bindings.persistent.address(),
         "the persistent resource must be the one that was initialized");
    std::vector<std::byte*> inputs = addresses(bindings.inputs);
    for (const auto& [index, offset] : self->owned_offsets) {
      inputs[index] = self->persistent + offset;
    }
    scribble(bindings.temporary);
    self->graph.run(inputs, addresses(bindings.outputs));
  };
}

Initializer::Initializer(IDMLCompiledOperator* compiled)
    : target(static_cast<CompiledGraph*>(compiled)) {
  const UINT owned = target->owned_offsets.size();
  needs = {owned, 256 * owned, 0};
}

CommandList::Command Initializer::prepare(const Bindings& bindings) {
  if (bindings.has_input_array || !target->owned_offsets.empty()) {
    rule(bindings.has_input_array, "an initializer takes an array of buffers for each operator");
    check_tensors(bindings.inputs, target->graph.inputs(), true);
  }
  rule(bindings.outputs.size() == 1, "an initializer has an output for each operator");
  check_binding(bindings.outputs[0], target->needs.PersistentResourceSize,
                DML_PERSISTENT_BUFFER_ALIGNMENT);
  check_resources(bindings, needs);
  return [self = Weak(this), bindings] {
    CompiledGraph& compiled = *self->target.get();
    rule(!compiled.is_initialized, "an operator must be initialized only once");
    compiled.is_initialized = !is_planted("no-initialization");
    compiled.persistent = bindings.outputs[0].address();
    scribble(bindings.temporary);
    scribble(bindings.outputs[0]);
    for (const auto& [index, offset] : compiled.owned_offsets) {
      std::copy_n(bindings.inputs[index].address(), compiled.graph.inputs()[index]->bytes,
                  compiled.persistent + offset);
    }
  };
}
