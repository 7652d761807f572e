#pragma once

#include "backends/mps/routing.h"

namespace gpuops::mps {

// Puts the nodes that MPSGraph runs into Subgraph nodes, along with the views and constants that
// they read. Any other reader has a view or constant of its own, so none is ever stored.
Graph gather_subgraphs(const Settings& settings, const Graph& graph);

}  // namespace gpuops::mps
