// What can be dispatched, and what it is bound to.
#pragma once

#include "direct3d.h"
#include "graph.h"

struct Bound {
  std::byte* address() const { return resource ? resource->range(offset, size).data() : nullptr; }

  Weak<Resource> resource;  // Null if nothing is bound.
  UINT64 offset = 0;
  UINT64 size = 0;
};

struct Bindings {
  std::vector<Bound> inputs;
  bool has_input_array = false;
  std::vector<Bound> outputs;
  Bound temporary;
  Bound persistent;
};

struct Dispatchable {
  // Checks the bindings, and returns what the GPU is to do with them.
  virtual CommandList::Command prepare(const Bindings& bindings) = 0;

  DML_BINDING_PROPERTIES needs{};
};

// Keeps the tensors that DirectML owns in its persistent resource.
struct CompiledGraph final : Object<IDMLCompiledOperator>, Dispatchable {
  explicit CompiledGraph(const DML_GRAPH_DESC& description);

  DML_BINDING_PROPERTIES GetBindingProperties() override { return needs; }
  CommandList::Command prepare(const Bindings& bindings) override;

  const Graph graph;
  std::map<size_t, UINT64> owned_offsets;  // By input.
  bool is_initialized = false;
  std::byte* persistent = nullptr;
};

struct Initializer final : Object<IDMLOperatorInitializer>, Dispatchable {
  explicit Initializer(IDMLCompiledOperator* compiled);

  DML_BINDING_PROPERTIES GetBindingProperties() override { return needs; }
  CommandList::Command prepare(const Bindings& bindings) override;

  const Weak<CompiledGraph> target;
};
