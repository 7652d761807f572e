#include "passes/partition.h"

#include <unordered_map>

namespace gpuops::passes {

Graph extract(const Graph& graph, std::span<const Node* const> nodes, const ValueIds& outputs,
              ValueIds& inputs) {
  Graph body;
  std::unordered_map<ValueId, ValueId> inner;
  for (const Node* node : nodes) {
    Node copy{node->op, {}, {}, node->algorithm};
    for (ValueId input : node->inputs) {
      if (!inner.contains(input)) {
        body.inputs.push_back(inner[input] = body.add_value(graph.types[input]));
        inputs.push_back(input);
      }
      copy.inputs.push_back(inner[input]);
    }
    for (ValueId output : node->outputs) {
      copy.outputs.push_back(inner[output] = body.add_value(graph.types[output]));
    }
    body.nodes.push_back(std::move(copy));
  }
  for (ValueId output : outputs) {
    body.outputs.push_back(inner[output]);
  }
  return body;
}

Graph partition(const Graph& graph, const std::function<bool(const Node&)>& belongs) {
  // The position of each value's last reader; past the end for a result.
  std::vector<size_t> last_read(graph.types.size());
  for (size_t index = 0; index <= graph.nodes.size(); ++index) {
    for (ValueId value : index < graph.nodes.size() ? graph.nodes[index].inputs : graph.outputs) {
      last_read[value] = index;
    }
  }

  Graph result{graph.types, graph.inputs, {}, graph.outputs};
  for (size_t end = 0; end < graph.nodes.size();) {
    std::vector<const Node*> run;
    for (; end < graph.nodes.size() && belongs(graph.nodes[end]); ++end) {
      run.push_back(&graph.nodes[end]);
    }
    if (run.empty()) {
      result.nodes.push_back(graph.nodes[end++]);
      continue;
    }
    Node& whole = result.nodes.emplace_back();
    for (const Node* node : run) {
      std::ranges::copy_if(node->outputs, std::back_inserter(whole.outputs),
                           [&](ValueId output) { return last_read[output] >= end; });
    }
    whole.op = std::make_shared<Subgraph>(extract(graph, run, whole.outputs, whole.inputs));
  }
  return result;
}

}  // namespace gpuops::passes
