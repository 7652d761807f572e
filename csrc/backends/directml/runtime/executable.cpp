#include "backends/directml/runtime/executable.h"

#include <algorithm>

namespace gpuops::directml {
namespace {

// The list of tagged pointers in which DML_GRAPH_DESC takes nodes and edges.
template <class Tagged, class Type, class Item>
std::vector<Tagged> tagged(Type type, const std::vector<Item>& items) {
  std::vector<Tagged> list;
  for (const Item& item : items) {
    list.push_back({type, &item});
  }
  return list;
}

template <class Item>
UINT count(const std::vector<Item>& items) {
  return static_cast<UINT>(items.size());
}

ComPtr<IDMLCompiledOperator> compile(const Device& device, const GraphDescription& graph) {
  std::vector<ComPtr<IDMLOperator>> operators;
  std::vector<DML_OPERATOR_GRAPH_NODE_DESC> operator_nodes;
  for (const DML_OPERATOR_DESC& description : graph.operators) {
    IDMLOperator** created = operators.emplace_back().GetAddressOf();
    device.check(device.directml().CreateOperator(&description, IID_PPV_ARGS(created)),
                 "CreateOperator");
    operator_nodes.push_back({.Operator = *created});
  }
  using Edge = DML_GRAPH_EDGE_DESC;
  const auto nodes = tagged<DML_GRAPH_NODE_DESC>(DML_GRAPH_NODE_TYPE_OPERATOR, operator_nodes);
  const auto entering = tagged<Edge>(DML_GRAPH_EDGE_TYPE_INPUT, graph.input_edges);
  const auto leaving = tagged<Edge>(DML_GRAPH_EDGE_TYPE_OUTPUT, graph.output_edges);
  const auto inner = tagged<Edge>(DML_GRAPH_EDGE_TYPE_INTERMEDIATE, graph.intermediate_edges);
  const DML_GRAPH_DESC description{.InputCount = count(graph.inputs),
                                   .OutputCount = count(leaving),
                                   .NodeCount = count(nodes),
                                   .Nodes = nodes.data(),
                                   .InputEdgeCount = count(entering),
                                   .InputEdges = entering.data(),
                                   .OutputEdgeCount = count(leaving),
                                   .OutputEdges = leaving.data(),
                                   .IntermediateEdgeCount = count(inner),
                                   .IntermediateEdges = inner.data()};
  // Without the flag that allows otherwise, halves are computed in float32. A metacommand is the
  // driver's own operator, which need not give the same bits each time.
  const DML_EXECUTION_FLAGS flags = device.allows_metacommands()
                                        ? DML_EXECUTION_FLAG_NONE
                                        : DML_EXECUTION_FLAG_DISABLE_META_COMMANDS;
  ComPtr<IDMLCompiledOperator> compiled;
  device.check(
      device.directml().CompileGraph(&description, flags, IID_PPV_ARGS(compiled.GetAddressOf())),
      "CompileGraph");
  return compiled;
}

// A table of no descriptors could start at the very end of its heap.
UINT descriptor_count(const DML_BINDING_PROPERTIES& needs) {
  return std::max(needs.RequiredDescriptorCount, 1u);
}

Memory allocate_if_any(Queue& queue, UINT64 bytes) {
  return bytes > 0 ? queue.allocate(static_cast<int64_t>(bytes)) : nullptr;
}

}  // namespace

Executable::Executable(Queue& queue, const GraphDescription& graph, std::vector<Range> constants)
    : queue_(queue),
      compiled_(compile(queue.device(), graph)),
      needs_(compiled_->GetBindingProperties()),
      persistent_(allocate_if_any(queue, needs_.PersistentResourceSize)) {
  initialize(std::move(constants));
}

void Executable::run(std::vector<Range> inputs, std::vector<Range> outputs) const {
  dispatch({compiled_.Get(), descriptor_count(needs_)},
           {std::move(inputs), std::move(outputs), {}, persistent_range()},
           needs_.TemporaryResourceSize);
}

void Executable::initialize(std::vector<Range> constants) const {
  const Device& device = queue_.device();
  ComPtr<IDMLOperatorInitializer> initializer;
  device.check(device.directml().CreateOperatorInitializer(
                   1, compiled_.GetAddressOf(), IID_PPV_ARGS(initializer.GetAddressOf())),
               "CreateOperatorInitializer");
  const DML_BINDING_PROPERTIES needs = initializer->GetBindingProperties();
  dispatch({initializer.Get(), descriptor_count(needs), compiled_},
           {std::move(constants), {persistent_range()}}, needs.TemporaryResourceSize);
}

void Executable::dispatch(const Dispatch& work, Bindings bindings, UINT64 temporary_bytes) const {
  const Memory temporary = allocate_if_any(queue_, temporary_bytes);
  bindings.temporary = {temporary.get(), 0, temporary_bytes};
  queue_.dispatch(work, bindings);
}

}  // namespace gpuops::directml
