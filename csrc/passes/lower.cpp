#include "passes/lower.h"

#include "core/settings.h"
#include "core/trace.h"
#include "ops/elementwise.h"
#include "ops/types.h"
#include "passes/fuse.h"
#include "passes/prune.h"

namespace gpuops::passes {
namespace {

using Types = std::vector<TensorType>;
using Rewrite = std::function<std::optional<Arrays>(const Arrays&)>;

// The graph that `rewrite` makes of inputs of these types, with its results cast to `results`.
std::optional<Graph> trace_rewrite(const Types& inputs, const Types& results,
                                   const Rewrite& rewrite) {
  Trace trace;
  Arrays arguments;
  for (const TensorType& type : inputs) {
    arguments.push_back(trace.add_input(type));
  }
  std::optional<Arrays> outputs = rewrite(arguments);
  if (!outputs) {
    return std::nullopt;
  }
  for (size_t index = 0; index < results.size(); ++index) {
    outputs->at(index) = ops::astype(outputs->at(index), results[index].dtype);
  }
  Graph graph = trace.finish(*outputs).graph;
  if (graph.types_of(graph.inputs) != inputs || graph.types_of(graph.outputs) != results) {
    throw std::logic_error("a lowering changed the signature of its node");
  }
  return graph;
}

Arrays all_zeros(const Types& results) {
  Arrays outputs;
  std::ranges::transform(results, std::back_inserter(outputs), ops::zeros);
  return outputs;
}

class Lowering {
 public:
  Lowering(const Target& target, std::span<const InputLayout> inputs)
      : target_(target), inputs_(inputs) {}

  Graph run(const Graph& graph) {
    for (ValueId input : graph.inputs) {
      result_.inputs.push_back(result_.add_value(graph.types[input]));
    }
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (inputs_[index].is_on_host) {
        host_sizes_[result_.inputs[index]] =
            std::max<int64_t>(inputs_[index].extent().count / size_of(inputs_[index].dtype), 1);
      }
    }
    result_.outputs = add_graph(prune(graph), result_.inputs);
    return prune(std::move(result_));
  }

 private:
  ValueIds add_graph(const Graph& graph, const ValueIds& inputs) {
    ValueIds renamed(graph.types.size());
    const auto bind = [&](const ValueIds& from, const ValueIds& to) {
      for (size_t index = 0; index < from.size(); ++index) {
        renamed[from[index]] = to[index];
      }
    };
    const auto look_up = [&](ValueIds values) {
      for (ValueId& value : values) {
        value = renamed[value];
      }
      return values;
    };
    bind(graph.inputs, inputs);
    for (const Node& node : graph.nodes) {
      bind(node.outputs, add_node(graph, node, look_up(node.inputs)));
    }
    return look_up(graph.outputs);
  }

  ValueIds add_node(const Graph& graph, const Node& node, const ValueIds& inputs) {
    const std::optional<int64_t> host_size = size_on_host(graph, node, inputs);
    if (std::optional<Graph> replacement = host_size ? std::nullopt : replace(graph, node)) {
      return add_graph(prune(std::move(*replacement)), inputs);
    }
    Node kept{node.op, inputs, {}, node.algorithm, host_size > 0};
    for (ValueId output : node.outputs) {
      kept.outputs.push_back(result_.add_value(graph.types[output]));
      if (host_size) {
        host_sizes_[kept.outputs.back()] = *host_size;
      }
    }
    result_.nodes.push_back(kept);
    return kept.outputs;
  }

  // The entry of `host_sizes_` for a node's results, or nothing if they are the device's.
  std::optional<int64_t> size_on_host(const Graph& graph, const Node& node,
                                      const ValueIds& inputs) const {
    constexpr int64_t kSmall = 4096;
    if (inputs_.empty()) {
      return std::nullopt;
    }
    int64_t result = 1;
    for (ValueId output : node.outputs) {
      result = std::max(result, graph.types[output].size());
    }
    if (node.as<HostOp>()) {
      return result;
    }
    int64_t largest = 0;
    for (ValueId input : inputs) {
      const auto found = host_sizes_.find(input);
      if (found == host_sizes_.end()) {
        return std::nullopt;
      }
      largest = std::max(largest, found->second);
    }
    if (node.as<ops::Fill>() || node.as<ViewOp>()) {
      return largest;
    }
    // Of constants alone, only single numbers are worked out on the CPU.
    const bool stays = is_fusable(node) && result <= (largest > 0 ? std::max(largest, kSmall) : 1);
    return stays ? std::optional(result) : std::nullopt;
  }

  // Nothing if the node stays as it is.
  std::optional<Graph> replace(const Graph& graph, const Node& node) const {
    const Types inputs = graph.types_of(node.inputs);
    const Types results = graph.types_of(node.outputs);
    const auto is_empty = [](const TensorType& type) { return type.size() == 0; };
    const auto has_halves = [](const TensorType& type) { return is_half(type.dtype); };

    if ((std::ranges::any_of(inputs, is_empty) || std::ranges::all_of(results, is_empty)) &&
        !node.as<HostOp>() && !node.as<ViewOp>()) {
      return trace_rewrite(inputs, results, [&](const Arrays&) { return all_zeros(results); });
    }
    const bool widens = node.op->computes() && std::ranges::any_of(inputs, has_halves);
    const bool accepted = (!widens || target_.computes_on_halves) && accepts(graph, node);
    const auto traced = [&](const Rewrite& rewrite) {
      return trace_rewrite(inputs, results, rewrite);
    };
    // Lowerings too work in float32, so that a half is rounded once for each op.
    if (widens && (!accepted || lowering_forced)) {
      return traced([&](const Arrays& in) { return in_float32(node, in, results); });
    }
    std::optional<Graph> lowered;
    if (!accepted || lowering_forced) {
      lowered = traced([&](const Arrays& in) { return node.op->lower(in); });
    }
    if (!lowered && accepted && target_.rewrite) {
      lowered = traced([&](const Arrays& in) { return target_.rewrite(graph, node, in); });
    }
    if (!lowered && !accepted) {
      fail(ErrorKind::Unsupported, target_.device, " cannot run ", graph.describe(node));
    }
    return lowered;
  }

  bool accepts(const Graph& graph, const Node& node) const {
    if (const auto* op = node.as<ops::Elementwise>();
        op && is_compound(op->function) && !target_.has_compound_functions) {
      return false;
    }
    try {
      return target_.accepts(graph, node);
    } catch (const Error& error) {
      throw error.in(node.op->name());
    }
  }

  const Target& target_;
  const std::span<const InputLayout> inputs_;
  Graph result_;
  // For each value that the CPU can have, how many numbers it comes from; 0 for a constant.
  std::unordered_map<ValueId, int64_t> host_sizes_;
};

}  // namespace

Arrays in_float32(const Node& node, Arrays inputs, Types results) {
  const auto widened = [](DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; };
  for (Array& input : inputs) {
    input = ops::astype(input, widened(input.dtype()));
  }
  for (TensorType& result : results) {
    result.dtype = widened(result.dtype);
  }
  return apply_op(node.op, inputs, results, node.algorithm);
}

Graph lower(const Graph& graph, const Target& target, std::span<const InputLayout> inputs) {
  return Lowering(target, inputs).run(graph);
}

}  // namespace gpuops::passes
