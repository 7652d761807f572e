#include "graph.h"

namespace {

constexpr const char* kEqualBytes = "connected tensors must have equal TotalTensorSizeInBytes";

template <class Edge>
std::vector<Edge> edges(const DML_GRAPH_EDGE_DESC* all, UINT count, DML_GRAPH_EDGE_TYPE type) {
  std::vector<Edge> result;
  for (const DML_GRAPH_EDGE_DESC& edge : std::span(all, count)) {
    rule(edge.Type == type, "an edge must have the type of its list");
    result.push_back(*static_cast<const Edge*>(edge.Desc));
  }
  return result;
}

bool overlaps_itself(const Tensor& tensor) {
  std::map<int64_t, int64_t> sizes;  // By stride.
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.sizes[axis] > 1 && !sizes.emplace(tensor.strides[axis], tensor.sizes[axis]).second) {
      return true;
    }
  }
  int64_t span = 1;
  return std::ranges::any_of(sizes, [&](const auto& axis) {
    return axis.first < std::exchange(span, axis.first * axis.second);
  });
}

}  // namespace

Operator::Operator(const DML_OPERATOR_DESC& description) {
  for (auto family :
       {elementwise_kernel, movement_kernel, product_kernel, reduction_kernel, recurrent_kernel}) {
    if (std::optional<Kernel> found = family(description)) {
      kernel = std::move(*found);
    }
  }
  rule(bool(kernel.run), "the double does not have this operator");
  for (const OptionalTensor& output : kernel.outputs) {
    rule(!output || !output->is_owned, "DirectML can own only inputs");
    rule(!output || !overlaps_itself(*output), "the elements of an output must not overlap");
  }
}

Graph::Graph(const DML_GRAPH_DESC& graph)
    : inputs_(graph.InputCount), outputs_(graph.OutputCount), results_(graph.OutputCount) {
  rule(graph.NodeCount > 0 && graph.OutputCount > 0, "a graph must have a node and an output");
  for (const DML_GRAPH_NODE_DESC& node : std::span(graph.Nodes, graph.NodeCount)) {
    rule(node.Type == DML_GRAPH_NODE_TYPE_OPERATOR, "a node must be an operator");
    IDMLOperator* op = static_cast<const DML_OPERATOR_GRAPH_NODE_DESC*>(node.Desc)->Operator;
    const Kernel& kernel = static_cast<Operator*>(op)->kernel;
    nodes_.push_back({kernel, std::vector<std::optional<Source>>(kernel.inputs.size())});
  }
  connect_inputs(edges<DML_INPUT_GRAPH_EDGE_DESC>(graph.InputEdges, graph.InputEdgeCount,
                                                  DML_GRAPH_EDGE_TYPE_INPUT));
  for (const auto& edge :
       edges<DML_INTERMEDIATE_GRAPH_EDGE_DESC>(graph.IntermediateEdges, graph.IntermediateEdgeCount,
                                               DML_GRAPH_EDGE_TYPE_INTERMEDIATE)) {
    const Tensor& from = output_of(edge.FromNodeIndex, edge.FromNodeOutputIndex);
    const Tensor& to = connect({edge.FromNodeIndex, edge.FromNodeOutputIndex}, edge.ToNodeIndex,
                               edge.ToNodeInputIndex);
    rule(from.bytes == to.bytes, kEqualBytes);
    rule(!to.is_owned, "a tensor that DirectML owns must be connected to a graph input");
  }
  for (const auto& edge : edges<DML_OUTPUT_GRAPH_EDGE_DESC>(
           graph.OutputEdges, graph.OutputEdgeCount, DML_GRAPH_EDGE_TYPE_OUTPUT)) {
    const Source source{edge.FromNodeIndex, edge.FromNodeOutputIndex};
    rule(edge.GraphOutputIndex < graph.OutputCount && !outputs_[edge.GraphOutputIndex],
         "each graph output must have one edge");
    outputs_[edge.GraphOutputIndex] = output_of(edge.FromNodeIndex, edge.FromNodeOutputIndex);
    results_[edge.GraphOutputIndex] = source;
    ++readers_[source];
  }
  rule(graph.OutputEdgeCount == graph.OutputCount, "each graph output must have one edge");
  rule(std::set(results_.begin(), results_.end()).size() == results_.size(),
       "an operator can write its output to only one binding");

  std::vector<int> marks(nodes_.size());
  for (int64_t index = 0; index < std::ssize(nodes_); ++index) {
    sort(index, marks);
  }
}

Graph::Node& Graph::node(UINT index) {
  rule(index < nodes_.size(), "an edge must name a node of the graph");
  return nodes_[index];
}

const Tensor& Graph::output_of(UINT from, UINT index) {
  rule(index < node(from).kernel.outputs.size() && node(from).kernel.outputs[index],
       "an edge must start at an output of its node");
  return *node(from).kernel.outputs[index];
}

const Tensor& Graph::connect(const Source& source, UINT to, UINT port) {
  Node& reader = node(to);
  rule(port < reader.sources.size() && reader.kernel.inputs[port] && !reader.sources[port],
       "an edge must end at an input that exists, and that has no other");
  reader.sources[port] = source;
  ++readers_[source];
  return *reader.kernel.inputs[port];
}

void Graph::connect_inputs(std::vector<DML_INPUT_GRAPH_EDGE_DESC> edges) {
  if (is_planted("swapped-edges") && edges.size() == 2 &&
      edges[0].ToNodeIndex == edges[1].ToNodeIndex) {
    std::swap(edges[0].GraphInputIndex, edges[1].GraphInputIndex);
  } else if (is_planted("missing-edge") && !edges.empty()) {
    edges.pop_back();
  }
  for (const DML_INPUT_GRAPH_EDGE_DESC& edge : edges) {
    rule(edge.GraphInputIndex < inputs_.size(), "an edge must start at an input of the graph");
    const Tensor& to = connect({-1, edge.GraphInputIndex}, edge.ToNodeIndex, edge.ToNodeInputIndex);
    OptionalTensor& first = inputs_[edge.GraphInputIndex];
    first = first.value_or(to);
    rule(first->bytes == to.bytes, kEqualBytes);
    rule(first->is_owned == to.is_owned, "DirectML owns a graph input for all readers or for none");
  }
}

// Appends a node to the order, after those that it reads from.
void Graph::sort(int64_t index, std::vector<int>& marks) {
  enum { kNew, kOpen, kDone };
  if (index < 0 || marks[index] == kDone) {
    return;
  }
  rule(std::exchange(marks[index], kOpen) == kNew, "a graph must have no cycle");
  const Node& node = nodes_[index];
  for (size_t port = 0; port < node.sources.size(); ++port) {
    rule(node.sources[port] || !node.kernel.inputs[port], "every input must be connected");
    sort(node.sources[port] ? node.sources[port]->first : -1, marks);
  }
  for (UINT port = 0; port < node.kernel.outputs.size(); ++port) {
    rule(readers_.contains({index, port}) || !node.kernel.outputs[port],
         "every output must be connected");
  }
  marks[index] = kDone;
  order_.push_back(index);
}

void Graph::run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs) const {
  std::map<Source, std::vector<std::byte>> memory;
  std::map<Source, int> readers = readers_;
  for (int64_t index : order_) {
    const auto& [kernel, sources] = nodes_[index];
    Arrays arguments(sources.size());
    for (size_t port = 0; port < sources.size(); ++port) {
      if (const std::optional<Source>& source = sources[port]) {
        arguments[port] = kernel.inputs[port]->load(source->first < 0 ? inputs[source->second]
                                                                      : memory[*source].data());
        if (--readers[*source] == 0) {
          memory.erase(*source);
        }
      }
    }
    const Arrays results = kernel.run(arguments);
    for (UINT port = 0; port < kernel.outputs.size(); ++port) {
      if (const OptionalTensor& output = kernel.outputs[port]) {
        std::vector<std::byte>& bytes = memory[{index, port}];
        bytes.resize(output->bytes);
        output->store(results[port], bytes.data());
      }
    }
  }
  for (size_t index = 0; index < results_.size(); ++index) {
    std::ranges::copy(memory[results_[index]], outputs[index]);
  }
}
