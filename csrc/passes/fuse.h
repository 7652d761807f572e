#pragma once

#include "core/graph.h"

namespace gpuops::passes {

// Elementwise ops, casts and reductions that share one pass over `shape`. The inputs broadcast to
// it. Every reduction gives the same shape, and nothing in the body reads a reduction's result.
struct Fused final : Op {
  Fused(Graph body, const Dims& shape) : body(std::move(body)), shape(shape) {}
  std::string_view name() const override { return "fused"; }

  Graph body;
  Dims shape;
};

bool is_fusable(const Node& node);

// Puts every fusable node into a Fused node, with as many others as it can.
Graph fuse(const Graph& graph);

}  // namespace gpuops::passes
