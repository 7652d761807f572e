// Measures algorithms, on any device.
#pragma once

#include "core/backend.h"

namespace gpuops {

struct Timing {
  Algorithm algorithm;
  double seconds;
  int64_t workspace_bytes;
};

enum class Retune { Everything, OnlyNew };

// Runs the graph node by node, so that each sees real lengths and labels. Times every algorithm
// of every node that has some, and records the fastest deterministic one in the tuning table.
std::vector<Timing> tune(Backend& device, const Graph& graph, const Tensors& inputs, Retune retune);

}  // namespace gpuops
