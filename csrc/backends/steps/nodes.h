// The nodes that are planned alike on every device, and tables of who plans which node.
#pragma once

#include "backends/steps/planner.h"
#include "passes/fuse.h"

namespace gpuops::steps {

template <class AnyPlanner>
struct NodePlanner {
  bool (*matches)(const Node&);
  void (*plan)(AnyPlanner&);
};

template <class Kind>
bool is(const Node& node) {
  return node.as<Kind>() != nullptr;
}

// Null if the table does not have the node.
template <class AnyPlanner, size_t Count>
auto find_planner(const NodePlanner<AnyPlanner> (&table)[Count], const Node& node) {
  const auto found =
      std::ranges::find_if(table, [&](const auto& entry) { return entry.matches(node); });
  return found == std::end(table) ? nullptr : found->plan;
}

// For constants, views, copying, padding, concatenation and loops. Null for any other node.
void (*common_planner(const Node& node))(Planner&);

void plan_scan(Planner& planner);

struct FusedOperands {
  std::vector<Operand> inputs, outputs;
  // In which the pass should run and write: that which most of the large arrays have. The caller's
  // wishes count as arrays.
  Dims order;
};

// Broadcasts the inputs of the current node, which is `op`, and places its outputs.
FusedOperands fused_operands(Planner& planner, const passes::Fused& op);

}  // namespace gpuops::steps
