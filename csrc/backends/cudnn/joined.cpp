// Convolution with bias and relu, and the data gradient with relu's, as one of cuDNN's engines.
#include "backends/cudnn/engine.h"
#include "backends/cudnn/nodes.h"
#include "core/element.h"
#include "ops/elementwise.h"
#include "passes/prune.h"

namespace gpuops::cudnn {
namespace {

constexpr const char* kFused = "fused";
constexpr const char* kSeparate = "separate";

// Bytes that make an element of any float type, when repeated.
constexpr uint8_t kZero = 0;
constexpr uint8_t kNan = 0xff;
constexpr uint8_t kPositive = 0x3c;
constexpr uint8_t kNegative = 0xbc;

ConvProblem problem_of(const JoinedConv& op, DType dtype) {
  return {op.conv, dtype, true, op.is_forward() ? Epilogue::BiasRelu : Epilogue::ReluGrad};
}

// cuDNN does not promise what its relu makes of NaN, so each engine is asked.
bool treats_nan_as_we_do(Device& device, const ConvProblem& problem, const Engine& engine) {
  const auto count = [&](uint8_t first, uint8_t second, uint8_t third, auto predicate) {
    const Tensor result =
        try_out(device, problem, engine, device.filled(problem.first(), first),
                device.filled(problem.second(), second), device.filled(problem.third(), third));
    return visit_dtype(result.dtype, [&]<class T>(T) {
      return std::count_if(result.data<T>(), result.data<T>() + result.size(),
                           [&](T value) { return predicate(convert_element<float>(value)); });
    });
  };
  if (problem.epilogue == Epilogue::BiasRelu) {
    return count(kZero, kZero, kNan, [](float y) { return y == y; }) == 0;
  }
  const auto is_not_zero = [](float dx) { return dx != 0; };
  return count(kNan, kPositive, kNegative, is_not_zero) == 0 &&
         count(kPositive, kPositive, kNan, is_not_zero) > 0;
}

std::shared_ptr<const Engine> fused_engine(Device& device, const ConvProblem& problem,
                                           bool may_compile) {
  auto engine = find_engine(device, problem, {.needs_tensor_cores = is_half(problem.x.dtype)});
  if (!engine && may_compile) {
    engine = find_engine(device, problem, {.may_compile = true});
  }
  const auto test = [&] { return treats_nan_as_we_do(device, problem, *engine); };
  return engine && passes_trial(device, problem, *engine, test) ? engine : nullptr;
}

// The node that `activation` and the convolution before it make, if they make one.
std::optional<Node> join(const Graph& graph, const Node& conv_node, const Node& activation) {
  const ops::Conv* conv = conv_node.as<ops::Conv>();
  const TensorType& type = graph.types[activation.outputs[0]];
  if (!conv || !conv_node.algorithm.empty() || conv->window.before != conv->window.after ||
      type.dtype == DType::Float64 || conv->x_shape.product() == 0 || type.size() == 0) {
    return std::nullopt;
  }
  ValueIds inputs = conv_node.inputs;
  if (activation.inputs.size() == 2) {
    inputs.push_back(activation.inputs[0]);
  }
  const bool matches = activation.inputs.size() == 1
                           ? conv->direction == AlgorithmKind::ConvForward
                           : conv->direction == AlgorithmKind::ConvBackwardData &&
                                 conv->x_shape == type.shape && graph.types[inputs.back()] == type;
  if (!matches || inputs.size() != 3) {
    return std::nullopt;
  }
  return Node{std::make_shared<JoinedConv>(*conv), inputs, activation.outputs};
}

}  // namespace

std::optional<Arrays> JoinedConv::lower(const Arrays& inputs) const {
  const TensorType type{inputs[0].dtype(), conv.result_shape()};
  if (is_forward()) {
    return Arrays{ops::unary(Function::Relu, apply_op(conv, inputs, type))};
  }
  return Arrays{
      ops::binary(Function::ReluGrad, inputs[2], apply_op(conv, {inputs[0], inputs[1]}, type))};
}

Dims JoinedConv::result_order(std::span<const Layout> inputs, const Result& result) const {
  return is_forward() || inputs[2].is_broadcast() ? conv.result_order(inputs, result)
                                                  : inputs[2].order();
}

std::optional<Graph> join_convolutions(const Graph& graph) {
  std::vector<int> readers(graph.types.size());
  std::vector<const Node*> producers(graph.types.size());
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, [&](ValueId input) { ++readers[input]; });
    std::ranges::for_each(node.outputs, [&](ValueId output) { producers[output] = &node; });
  }
  std::ranges::for_each(graph.outputs, [&](ValueId output) { ++readers[output]; });

  std::optional<Graph> joined;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const ops::Elementwise* op = node.as<ops::Elementwise>();
    if (!op || (op->function != Function::Relu && op->function != Function::ReluGrad) ||
        !producers[node.inputs.back()] || readers[node.inputs.back()] > 1) {
      continue;
    }
    if (const auto both = join(graph, *producers[node.inputs.back()], node)) {
      (joined ? *joined : joined.emplace(graph)).nodes[index] = *both;
    }
  }
  return joined ? std::optional(passes::prune(*std::move(joined))) : std::nullopt;
}

// Fusing is the default only where it is likely to pay: with tensor cores, which leave memory as
// the limit, and with an engine that needs no compiling.
Algorithms joined_algorithms(Device& device, const Graph& graph, const Node& node,
                             Listing listing) {
  const JoinedConv& op = *node.as<JoinedConv>();
  const ConvProblem problem = problem_of(op, graph.types[node.inputs[0]].dtype);
  const Algorithm fused = own_algorithm(op.conv.direction, kFused);
  const Algorithm separate = own_algorithm(op.conv.direction, kSeparate);
  if (may_use_tensor_cores(problem.x.dtype)) {
    if (const auto engine = fused_engine(device, problem, false);
        engine && engine->uses_tensor_cores) {
      return {fused, separate};
    }
  }
  return listing == Listing::All && fused_engine(device, problem, true)
             ? Algorithms{separate, fused}
             : Algorithms{separate};
}

std::optional<Arrays> rewrite_joined(Device& device, const Graph& graph, const Node& node,
                                     const Arrays& inputs) {
  const JoinedConv& op = *node.as<JoinedConv>();
  const Choice choice = choose_algorithm(device, graph, node);
  if (choice.algorithm == kSeparate) {
    return op.lower(inputs);
  }
  const ConvProblem problem = problem_of(op, inputs[0].dtype());
  const LibraryCall call(op.name(),
                         [=, engine = fused_engine(device, problem, true)](Planner& planner) {
                           plan_kernel(planner, problem, *engine, choice.reason);
                         });
  return Arrays{apply_op(call, inputs, graph.types[node.outputs[0]])};
}

}  // namespace gpuops::cudnn
