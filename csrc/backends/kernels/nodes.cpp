// The table of the nodes that have a kernel of our own on every GPU.
#include "backends/steps/nodes.h"

#include "backends/kernels/kernel.h"
#include "ops/ctc.h"
#include "ops/index.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "passes/fuse.h"

namespace gpuops::kernels {

void (*find_planner(const Node& node))(Planner&) {
  using steps::is;
  static constexpr steps::NodePlanner<Planner> kTable[] = {
      {is<passes::Fused>, plan_fused},
      {is<ops::Ctc>, plan_ctc},
      {is<ops::Gather>, plan_gather},
      {is<ops::Iota>, plan_iota},
      {is<ops::MaxPool>, plan_max_pool},
      {is<ops::MaxPoolGrad>, plan_max_pool},
      {is<ops::QuantizedConv>, plan_quantized_conv},
      {is<ops::Scatter>, plan_scatter},
  };
  return steps::find_planner(kTable, node);
}

}  // namespace gpuops::kernels
