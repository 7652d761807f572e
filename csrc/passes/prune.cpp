#include "passes/prune.h"

namespace gpuops::passes {

Graph prune(Graph graph) {
  std::vector<bool> needed(graph.types.size());
  for (ValueId output : graph.outputs) {
    needed[output] = true;
  }
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->as<HostOp>() ||
        std::ranges::any_of(node->outputs, [&](ValueId output) { return needed[output]; })) {
      for (ValueId input : node->inputs) {
        needed[input] = true;
      }
      kept.push_back(std::move(*node));
    }
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  return graph;
}

}  // namespace gpuops::passes
