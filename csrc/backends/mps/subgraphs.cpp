#include "backends/mps/subgraphs.h"

#include <map>

#include "ops/types.h"
#include "passes/partition.h"

namespace gpuops::mps {
namespace {

// Writes a graph again, with each view and constant just before the node that reads it.
class Regrouping {
 public:
  Regrouping(const Settings& settings, const Graph& graph)
      : settings_(settings), graph_(graph), result_{graph.types, graph.inputs, {}, {}} {}

  Graph run() {
    for (const Node& node : graph_.nodes) {
      if (node.as<ViewOp>() || node.as<ops::Fill>()) {
        free_nodes_[node.outputs[0]] = &node;
        continue;
      }
      const bool inside = runs_in_graph(settings_, graph_, node);
      // What MPSGraph cannot take comes first, so as not to part the node from the rest.
      for (ValueId input : inside ? node.inputs : ValueIds{}) {
        fetch_outer_part(input);
      }
      add(node, inside);
    }
    for (ValueId output : graph_.outputs) {
      result_.outputs.push_back(fetch(output, false));
    }
    return passes::partition(
        result_, [&](const Node& node) { return bool(is_inside_[&node - result_.nodes.data()]); });
  }

 private:
  const Node* free_node(ValueId value) const {
    const auto found = free_nodes_.find(value);
    return found == free_nodes_.end() ? nullptr : found->second;
  }

  void fetch_outer_part(ValueId value) {
    const Node* node = free_node(value);
    if (!node || !runs_in_graph(settings_, graph_, *node)) {
      fetch(value, false);
    } else if (!node->inputs.empty()) {
      fetch_outer_part(node->inputs[0]);
    }
  }

  ValueId fetch(ValueId value, bool for_graph) {
    const Node* node = free_node(value);
    if (!node) {
      return value;
    }
    const bool inside = for_graph && runs_in_graph(settings_, graph_, *node);
    std::map<ValueId, ValueId>& copies = inside ? inner_copies_ : outer_copies_;
    if (!copies.contains(value)) {
      Node copy = *node;
      copy.outputs = {result_.add_value(graph_.types[value])};
      add(copy, inside);
      copies[value] = copy.outputs[0];
    }
    return copies[value];
  }

  void add(Node node, bool inside) {
    for (ValueId& input : node.inputs) {
      input = fetch(input, inside);
    }
    if (!inside) {
      inner_copies_.clear();
    }
    result_.nodes.push_back(std::move(node));
    is_inside_.push_back(inside);
  }

  const Settings& settings_;
  const Graph& graph_;
  Graph result_;
  std::vector<bool> is_inside_;  // By node of the result.
  std::map<ValueId, const Node*> free_nodes_;
  std::map<ValueId, ValueId> inner_copies_;  // In the subgraph that is being written.
  std::map<ValueId, ValueId> outer_copies_;
};

}  // namespace

Graph gather_subgraphs(const Settings& settings, const Graph& graph) {
  return Regrouping(settings, graph).run();
}

}  // namespace gpuops::mps
