// The table of the nodes that the CPU runs.
#include "backends/cpu/bands/form.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/moments.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/pool.h"
#include "ops/conv.h"
#include "ops/ctc.h"
#include "ops/index.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/rnn.h"
#include "passes/fuse.h"
#include "passes/lower.h"

namespace gpuops::cpu {
namespace {

using steps::is;

constexpr steps::NodePlanner<Planner> kNodes[] = {
    {is<passes::Fused>, plan_fused},
    {is<ops::Conv>, plan_conv},
    {is<Banded>, plan_bands},
    {is<ChannelMoments>, plan_moments},
    {is<ops::Matmul>, plan_matmul},
    {is<HostOp>, plan_host_op},
    {is<ops::Ctc>, plan_ctc},
    {is<ops::Gather>, plan_gather},
    {is<ops::Iota>, plan_iota},
    {is<ops::MaxPool>, plan_max_pool},
    {is<ops::MaxPoolGrad>, plan_max_pool},
    {is<ChoosingPool>, plan_max_pool},
    {is<Unpool>, plan_max_pool},
    {is<ops::QuantizedConv>, plan_quantized_conv},
    {is<ops::RecurrentLayer>, plan_recurrent},
    {is<ops::Scatter>, plan_scatter},
    {may_work_on_rows, plan_rows},
};

bool accepts(const Graph& graph, const Node& node) {
  if (node.op->algorithm_kind()) {
    // Only CTC can be portable. A name that the user gave is checked here, where errors name the
    // op.
    return (node.algorithm.empty() && !is<ops::Ctc>(node)) ||
           choose_algorithm(host(), graph, node).algorithm != kPortable;
  }
  if (may_work_on_rows(node)) {
    return suits_row_kernels(graph, node);
  }
  if (is<ops::MaxPool>(node)) {
    const TensorType& x = graph.types[node.inputs[0]];
    return is_float(x.dtype) || (ops::is_8_bit(x.dtype) && x.shape[1] >= kFewestPooledBytes);
  }
  return passes::is_fusable(node) || steps::common_planner(node) ||
         steps::find_planner(kNodes, node);
}

// A convolution's plan has tables that grow with its result. For a result that cannot be allocated,
// they would fill the memory before the error came.
void require_room_for(const TensorType& result) {
  constexpr int64_t kLargeBytes = 256 << 20;
  const Memory untouched(result.bytes() > kLargeBytes ? result.bytes() : 0);
}

}  // namespace

std::shared_ptr<const steps::StepPlan> Planner::compile(const Graph& graph,
                                                        steps::InputLayouts inputs,
                                                        steps::Orders result_orders, bool is_body) {
  const passes::Target target{.device = "cpu", .accepts = accepts, .has_compound_functions = true};
  Graph lowered = passes::lower(use_channel_moments(graph, inputs, result_orders), target);
  const Graph fused =
      form_bands(passes::fuse(keep_pool_choices(std::move(lowered))), inputs, result_orders);
  return Planner(fused, inputs, std::move(result_orders)).build(is_body);
}

Planner::Planner(const Graph& graph, steps::InputLayouts inputs, steps::Orders result_orders)
    : steps::Planner(host(), graph, inputs, std::move(result_orders)), kernels_(active_kernels()) {}

void Planner::plan_node() {
  if (node().as<ops::Conv>() || node().as<ops::QuantizedConv>()) {
    require_room_for(output_type(0));
  }
  if (const auto plan = steps::find_planner(kNodes, node())) {
    plan(*this);
  } else {
    steps::common_planner(node())(*this);
  }
}

steps::Run Planner::copy(const Operand& from, const Operand& to) {
  return [copy = StridedCopy(kernels_, from, to), from, to](const Frame& frame) {
    copy.run(frame.at(from), frame.at(to));
  };
}

}  // namespace gpuops::cpu
