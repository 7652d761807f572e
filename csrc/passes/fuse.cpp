#include "passes/fuse.h"

#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "passes/groups.h"
#include "passes/partition.h"

namespace gpuops::passes {
namespace {

// Its results are those of the group's own values that are `needed` later.
Node fused_node(const Graph& graph, const Group& group, const std::vector<bool>& needed) {
  std::vector<const Node*> candidates = group.nodes;
  candidates.insert(candidates.end(), group.recomputed.begin(), group.recomputed.end());
  std::ranges::sort(candidates);
  Node fused;
  for (const Node* node : candidates) {
    if (needed[node->outputs[0]] && std::ranges::count(group.nodes, node)) {
      fused.outputs.push_back(node->outputs[0]);
    }
  }
  // What later groups compute again may have no other use here.
  std::vector<const Node*> nodes;
  ValueIds used = fused.outputs;
  for (auto node = candidates.rbegin(); node != candidates.rend(); ++node) {
    if (std::ranges::count(used, (*node)->outputs[0])) {
      used.insert(used.end(), (*node)->inputs.begin(), (*node)->inputs.end());
      nodes.insert(nodes.begin(), *node);
    }
  }
  fused.op =
      std::make_shared<Fused>(extract(graph, nodes, fused.outputs, fused.inputs), group.shape);
  return fused;
}

}  // namespace

bool is_fusable(const Node& node) {
  return node.as<ops::Elementwise>() || node.as<ops::Cast>() || node.as<ops::Reduce>();
}

Graph fuse(const Graph& graph) {
  std::vector<Group> groups = form_groups(graph);
  recompute_cheap_values(graph, groups);

  Graph result{graph.types, graph.inputs, {}, graph.outputs};
  std::vector<bool> needed(graph.types.size());
  const auto need = [&](const ValueIds& values) {
    for (ValueId value : values) {
      needed[value] = true;
    }
  };
  need(graph.outputs);
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    Node node = is_fusable(*group->nodes[0]) ? fused_node(graph, *group, needed) : *group->nodes[0];
    if (!node.outputs.empty()) {
      need(node.inputs);
      result.nodes.push_back(std::move(node));
    }
  }
  std::ranges::reverse(result.nodes);
  return result;
}

}  // namespace gpuops::passes
