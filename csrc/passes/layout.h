#pragma once

#include "core/backend.h"

namespace gpuops::passes {

using Orders = std::vector<std::optional<Dims>>;

// The memory order that each result would have if the graph's ops were called one by one, whatever
// orders a back end prefers on the way. A result that is an input, or a view of one, has none.
Orders result_orders(const Graph& graph, std::span<const InputLayout> inputs);

}  // namespace gpuops::passes
