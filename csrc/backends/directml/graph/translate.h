#pragma once

#include "backends/directml/graph/description.h"
#include "core/graph.h"
#include "passes/layout.h"

namespace gpuops::directml {

// Whether a node can be part of a DirectML graph as it is.
bool is_translatable(const Graph& graph, const Node& node, DML_FEATURE_LEVEL level);

// An argument is to be bound from its lowest address on. A result without an order keeps the one in
// which it was made.
GraphDescription translate(const Graph& graph, std::span<const Layout> arguments,
                           const passes::Orders& orders, std::vector<bool> is_owned,
                           DML_FEATURE_LEVEL level);

}  // namespace gpuops::directml
