#pragma once

#include "core/graph.h"

namespace gpuops::passes {

// Drops the nodes that no result depends on. Checks stay, so that a bad label is always an error.
Graph prune(Graph graph);

}  // namespace gpuops::passes
