// A plan is as few DirectML graphs as possible: only a loop divides one from the next.
//
// The planner that other back ends share does not fit here. It packs temporaries into one buffer
// and writes into parts of arrays, whereas DirectML allows no buffer to be both read and written by
// one dispatch, and may overwrite the gaps in a strided output.
#pragma once

#include "backends/directml/runtime/queue.h"
#include "backends/steps/stages.h"
#include "ops/scan.h"

namespace gpuops::directml {

struct Context {
  Backend& backend;
  Queue& queue;
  const passes::Target& target;
};

using Layouts = std::vector<Layout>;

// One part of a plan, and the layouts of its results.
struct Part {
  std::shared_ptr<const Plan> plan;
  Layouts results;
};

// Of a lowered graph.
std::shared_ptr<const Plan> plan_graph(const Context& context, const Graph& graph,
                                       const Layouts& inputs, const passes::Orders& orders);

// Of a graph without loops.
Part plan_subgraph(const Context& context, const Graph& graph, const Layouts& inputs,
                   const passes::Orders& orders);

// The carries are row-major.
Part plan_scan(const Context& context, const ops::Scan& op, const Layouts& inputs);

}  // namespace gpuops::directml
