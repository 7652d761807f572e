#include "core/backend.h"

namespace gpuops {

Choice choose_algorithm(const Backend& device, const Graph& graph, const Node& node) {
  const std::vector<Algorithm> candidates = device.algorithms(graph, node);
  const auto offered = [&](const std::string& name) {
    return std::ranges::find(candidates, name, &Algorithm::name) != candidates.end();
  };
  if (node.algorithm.empty()) {
    const auto tuned = tuning::find(device.identity(), graph.describe(node));
    return tuned && offered(*tuned) ? Choice{*tuned, "measured fastest"}
                                    : Choice{candidates.front().name, "lowest estimated cost"};
  }
  if (!offered(node.algorithm)) {
    std::string names;
    for (const Algorithm& candidate : candidates) {
      names += text(names.empty() ? "'" : ", '", candidate.name, "'");
    }
    throw Error(ErrorKind::Value, text("algorithm must be one of ", names, " for this call on ",
                                       device.name(), ", got '", node.algorithm, "'"));
  }
  return {node.algorithm, "asked for"};
}

}  // namespace gpuops
