#pragma once

#include <functional>

#include "core/backend.h"

namespace gpuops::passes {

// What a back end can run.
struct Target {
  std::string device;
  std::function<bool(const Graph&, const Node&)> accepts;
  // Whether its kernels do arithmetic on halves, accumulating in float32. If not, such a node gets
  // casts to float32 and back.
  bool computes_on_halves = false;
  // The back end's own lowering of a node that it accepts, if it has one. What this applies is
  // lowered in turn, so it must not apply the same node again.
  std::function<std::optional<Arrays>(const Graph&, const Node&, const Arrays& inputs)> rewrite;
  bool has_compound_functions = false;
};

// Rewrites a graph until the target accepts every node, and drops dead nodes. Apart from views and
// host ops, no node is left with an empty input or only empty results: all it gives is zeros.
//
// Given the `inputs` of a graph for another device, it marks the nodes that belong to the CPU and
// leaves them as they are: HostOps, and work on nothing but small arrays that live there.
Graph lower(const Graph& graph, const Target& target, std::span<const InputLayout> inputs = {});

// Applies a node with its halves widened. The results are left wide.
Arrays in_float32(const Node& node, Arrays inputs, std::vector<TensorType> results);

}  // namespace gpuops::passes
