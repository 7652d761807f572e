#pragma once

#include <functional>

#include "core/graph.h"

namespace gpuops::passes {

// What a back end can run.
struct Target {
  std::string device;
  std::function<bool(const Graph&, const Node&)> accepts;
  // Whether its kernels do arithmetic on halves, accumulating in float32. If not, such a node gets
  // casts to float32 and back.
  bool computes_on_halves = false;
};

// Rewrites a graph until the target accepts every node, and drops dead nodes. Apart from views and
// host ops, no node is left with an empty input or only empty results: all it gives is zeros.
Graph lower(const Graph& graph, const Target& target);

}  // namespace gpuops::passes
