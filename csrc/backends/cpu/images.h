// What can be told of a graph's memory orders before it is planned.
#pragma once

#include "backends/steps/planner.h"

namespace gpuops::cpu {

// In elements. A smaller one stays in cache from step to step.
inline constexpr int64_t kLargeImage = 1 << 19;
// Fewer would fill the vectors badly, in a loop that goes along the channels.
inline constexpr int64_t kFewestChannels = 16;

class Images {
 public:
  Images(const Graph& graph, steps::InputLayouts inputs, const steps::Orders& result_orders);

  // False if in doubt. A kernel that is misled pays for a copy, and is still right.
  bool is_channels_last(ValueId value) const { return is_channels_last_[value]; }

 private:
  std::vector<bool> is_channels_last_;
};

}  // namespace gpuops::cpu
