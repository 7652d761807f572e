// The schedule that fusion works on: which nodes run together, in which order.
#pragma once

#include "core/graph.h"

namespace gpuops::passes {

// Fusable nodes that share one pass over `shape`, or else one node that is not fusable.
struct Group {
  Dims shape;
  std::optional<Dims> reduced_shape;
  std::vector<const Node*> nodes;
  // Nodes of earlier groups that this one computes again, instead of reading their results.
  std::vector<const Node*> recomputed;
};

// Makes the groups as large as it can.
std::vector<Group> form_groups(const Graph& graph);

// Whether computing it again costs less than a trip to memory.
bool is_cheap(const Node& node);

// Fills in `recomputed`, wherever a little arithmetic saves a pass over a large array.
void recompute_cheap_values(const Graph& graph, std::vector<Group>& groups);

}  // namespace gpuops::passes
