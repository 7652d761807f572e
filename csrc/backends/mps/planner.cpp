#include "backends/mps/planner.h"

#include "backends/mps/plan.h"
#include "backends/mps/shader.h"
#include "backends/mps/subgraphs.h"
#include "backends/steps/stages.h"
#include "core/dispatch.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/matmul.h"
#include "ops/types.h"
#include "passes/fuse.h"
#include "passes/partition.h"

namespace gpuops::mps {
namespace {

using steps::is;
using steps::Operand;

// Its inputs are those of GatherGradientOperands.
struct GatherGradient final : Op {
  std::string_view name() const override { return "take_grad"; }
};

auto find_shader(const Node& node) {
  return is<ops::Conv>(node) ? plan_direct_conv : kernels::find_planner(node);
}

bool accepts(const Context& context, const Graph& graph, const Node& node) {
  for (const ValueIds* values : {&node.inputs, &node.outputs}) {
    for (const TensorType& type : graph.types_of(*values)) {
      if (!context.device.supports(type.dtype)) {
        fail(ErrorKind::Unsupported, "mps has no ", type.dtype, "; convert to float32 first");
      }
    }
  }
  if (node.op->algorithm_kind()) {
    return choose_algorithm(context.device, graph, node).algorithm != kPortable;
  }
  if (is<ops::Matmul>(node) && !runs_in_graph(context.settings, graph, node)) {
    fail(ErrorKind::Unsupported, "mps cannot run ", graph.describe(node),
         fits_in_mps(graph, node) ? ": a side over 32768 needs macOS 14.4"
                                  : ": each array must have fewer than 2^30 elements");
  }
  return runs_in_graph(context.settings, graph, node) || passes::is_fusable(node) ||
         is<GatherGradient>(node) || find_shader(node) || steps::common_planner(node);
}

Array as_gather_gradient(const Arrays& inputs, int axis, const TensorType& result) {
  const Dims& shape = result.shape;
  const TensorType around{
      result.dtype, {shape.first(axis).product(), shape[axis], shape.from(axis + 1).product()}};
  const Arrays operands{ops::zeros(around), ops::astype(inputs[1], DType::Int32),
                        ops::reshape(inputs[0], around.shape.with(1, inputs[1].size()))};
  return ops::reshape(apply_op(GatherGradient(), operands, around), shape);
}

Array as_two_products(const Array& a, const Array& b) {
  const auto part = [&](int64_t first, int64_t count) {
    return ops::matmul(ops::slice(a, a.rank() - 1, first, count),
                       ops::slice(b, b.rank() - 2, first, count));
  };
  const int64_t half = a.shape(-1) / 2;
  const Array front = part(0, half);
  return ops::binary(Function::Add, front, part(half, a.shape(-1) - half));
}

std::optional<Arrays> rewrite(const Settings& settings, const Graph& graph, const Node& node,
                              const Arrays& inputs) {
  const TensorType& result = graph.types[node.outputs[0]];
  if (const auto* op = node.as<ops::Scatter>();
      op && settings.take_gradient == TakeGradient::GatherGradient && fits_in_mps(graph, node)) {
    return Arrays{as_gather_gradient(inputs, op->axis, result)};
  }
  if (is_too_deep(graph, node)) {
    return Arrays{as_two_products(inputs[0], inputs[1])};
  }
  // The direct shader always adds a bias.
  if (is<ops::Conv>(node) && inputs.size() == 2 && !runs_in_graph(settings, graph, node)) {
    const Array bias = ops::zeros({result.dtype, {result.shape[1]}});
    return apply_op(node.op, {inputs[0], inputs[1], bias}, {&result, 1}, node.algorithm);
  }
  return std::nullopt;
}

passes::Target target_of(const Context& context) {
  return {context.device.name(), std::bind_front(accepts, context), false,
          std::bind_front(rewrite, context.settings)};
}

class Planner final : public kernels::Planner {
 public:
  static std::shared_ptr<const steps::StepPlan> plan(const Context& context, const Graph& lowered,
                                                     steps::InputLayouts inputs,
                                                     steps::Orders orders) {
    const Graph graph = fuse_for_shaders(gather_subgraphs(context.settings, lowered));
    return Planner(context, graph, inputs, std::move(orders)).build();
  }

  std::shared_ptr<const steps::StepPlan> plan_body(const Graph& body, steps::InputLayouts inputs,
                                                   steps::Orders orders) const override {
    return plan(context_, passes::lower(body, target_of(context_)), inputs, std::move(orders));
  }

  steps::Run prepare(const kernels::Launch& launch) override {
    return compile_shader(context_.queue, launch);
  }

 private:
  Planner(const Context& context, const Graph& graph, steps::InputLayouts inputs,
          steps::Orders orders)
      : kernels::Planner(context.device, graph, inputs, std::move(orders)), context_(context) {}

  void plan_node() override {
    if (const auto* op = node().as<passes::Subgraph>()) {
      plan_subgraph(op->body);
    } else if (is<GatherGradient>(node())) {
      plan_gather_gradient();
    } else if (const auto plan = find_shader(node())) {
      plan(*this);
    } else {
      steps::common_planner(node())(*this);
    }
  }

  void plan_subgraph(const Graph& body) {
    std::vector<Operand> inputs;
    for (size_t index = 0; index < body.inputs.size(); ++index) {
      const Operand operand = input(index);
      const Layout stored = without_repeats(operand);
      const bool is_usable = stored.is_dense(stored.order()) && misalignment(operand) == 0;
      inputs.push_back(is_usable ? operand : row_major_input(index));
    }
    std::vector<Operand> outputs;
    for (size_t index = 0; index < body.outputs.size(); ++index) {
      const std::optional<Dims> order = wanted_order(index);
      outputs.push_back(order ? output(index, *order) : row_major_output(index));
    }
    std::string names;
    for (const Node& node : body.nodes) {
      if (!is<ViewOp>(node) && !is<ops::Fill>(node)) {
        names.append(names.empty() ? "" : ", ").append(node.op->name());
      }
    }
    add_step(text("MPSGraph of ", names),
             compile_executable(device(), context_.queue, body, inputs, outputs));
  }

  void plan_gather_gradient() {
    const GatherGradientOperands operands{row_major_input(0), row_major_input(1),
                                          row_major_input(2), row_major_output(0)};
    add_step("MPSNDArrayGatherGradient", make_gather_gradient(context_.queue, operands));
  }

  const Context& context_;
};

}  // namespace

std::vector<const char*> algorithm_names(const Settings& settings, const Graph& graph,
                                         const Node& node) {
  const AlgorithmKind kind = *node.op->algorithm_kind();
  if (kind == AlgorithmKind::CtcLoss) {
    return {"lattice", kPortable};
  }
  const bool in_graph = runs_in_graph(settings, graph, node);
  if (kind == AlgorithmKind::ConvForward) {
    return {in_graph ? "graph" : "direct"};
  }
  // MPSGraph's recurrent layers take no lengths, so they are never in a graph.
  if (in_graph) {
    return {"graph", kPortable};
  }
  return {kPortable};
}

std::shared_ptr<const Plan> compile(const Context& context, const Graph& graph,
                                    steps::InputLayouts inputs) {
  return steps::compile_in_stages(
      context.device, graph, inputs, target_of(context),
      [&](const Graph& lowered, steps::InputLayouts layouts, steps::Orders orders) {
        return with_separate_buffers(Planner::plan(context, lowered, layouts, std::move(orders)));
      });
}

}  // namespace gpuops::mps
