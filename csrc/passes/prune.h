#pragma once

#include "core/graph.h"

namespace gpuops::passes {

// Drops the nodes that no result depends on.
Graph prune(Graph graph);

}  // namespace gpuops::passes
