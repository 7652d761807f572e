// In a graph that has both a max pool and its gradient, the pool notes which cell won each window.
// Its input, which is several times as large, then need not be kept.
#pragma once

#include "core/graph.h"
#include "ops/window.h"

namespace gpuops::cpu {

// x -> (y, choices).
struct ChoosingPool final : ops::WindowOp {
  using WindowOp::WindowOp;
  std::string_view name() const override { return "max_pool"; }
};

// (choices, dy) -> dx.
struct Unpool final : ops::WindowOp {
  using WindowOp::WindowOp;
  std::string_view name() const override { return "max_pool_grad"; }
};

Graph keep_pool_choices(Graph graph);

}  // namespace gpuops::cpu
