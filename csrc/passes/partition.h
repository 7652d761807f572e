#pragma once

#include <functional>

#include "core/graph.h"

namespace gpuops::passes {

// Nodes that a vendor's library compiles as one graph. The body's results are all different, and
// none is one of its inputs.
struct Subgraph final : Op {
  explicit Subgraph(Graph body) : body(std::move(body)) {}
  std::string_view name() const override { return "subgraph"; }

  Graph body;
};

// Puts each run of neighbouring nodes that `belongs` picks into a Subgraph node.
Graph partition(const Graph& graph, const std::function<bool(const Node&)>& belongs);

// The nodes as a graph of their own that gives `outputs`. Appends to `inputs` what it reads.
Graph extract(const Graph& graph, std::span<const Node* const> nodes, const ValueIds& outputs,
              ValueIds& inputs);

}  // namespace gpuops::passes
