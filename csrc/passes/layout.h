#pragma once

#include "core/graph.h"

namespace gpuops::passes {

// The memory order that each result would have if the graph's ops were called one by one, whatever
// orders a back end prefers on the way. A result that is an input, or a view of one, has none.
std::vector<std::optional<Dims>> result_orders(const Graph& graph, std::span<const Layout> inputs);

}  // namespace gpuops::passes
