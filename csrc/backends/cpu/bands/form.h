// Pointwise and depthwise layers do little with each pixel, and the passes around them less, so all
// would wait for memory. Together they can take an image a band at a time, while that is in cache.
#pragma once

#include "backends/steps/planner.h"

namespace gpuops::cpu {

// The body has a convolution, or both gradients of one, and up to three more nodes:
//
// - A feed is a fused group that gives an image for them to read. That image is never stored: each
//   Banded node that needs it computes it.
// - A follower is a fused group or ChannelMoments that reads the image that they write.
struct Banded final : Op {
  explicit Banded(Graph body) : body(std::move(body)) {}
  std::string_view name() const override { return "bands"; }

  Graph body;
};

// The graph has been fused.
Graph form_bands(Graph graph, steps::InputLayouts inputs, const steps::Orders& result_orders);

}  // namespace gpuops::cpu
