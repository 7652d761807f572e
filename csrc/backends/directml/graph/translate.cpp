#include "backends/directml/graph/translate.h"

#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace gpuops::directml {
namespace {

template <class... Kinds>
bool is_any(const Node& node) {
  return (node.as<Kinds>() || ...);
}

Value view_of(const ViewOp& op, const Value& x) {
  const std::optional<ViewOp::View> wanted = op.view(x);
  return wanted ? view(x, *wanted) : view_of(op, packed(x));
}

Value pad(const ops::Region& region, const Value& x, const Value& fill, const Dims& shape) {
  const Value inside = embed(x, region, shape);
  if (fill.is_zero) {
    return inside;
  }
  const Value ones = broadcast(constant(*x.builder, int64_t{1}, DType::Bool), x.shape);
  return pick(embed(ones, region, shape), inside, fill);
}

// For each value, whether it is the output of an operator that can apply an activation, or a view
// of that, on a path that nothing else reads.
std::vector<bool> find_fusable(const Graph& graph) {
  std::vector<int> readers(graph.types.size());
  for (const Node& node : graph.nodes) {
    for (ValueId input : node.inputs) {
      ++readers[input];
    }
  }
  for (ValueId output : graph.outputs) {
    ++readers[output];
  }
  std::vector<bool> is_fusable(graph.types.size());
  for (const Node& node : graph.nodes) {
    const auto* elementwise = node.as<ops::Elementwise>();
    const bool can_activate = is_any<ops::Conv, ops::Matmul>(node) ||
                              (elementwise && elementwise->function == Function::Add);
    is_fusable[node.outputs[0]] = readers[node.outputs[0]] == 1 &&
                                  (node.as<ViewOp>() ? is_fusable[node.inputs[0]] : can_activate);
  }
  return is_fusable;
}

class Translator {
 public:
  Translator(const Graph& graph, std::vector<bool> is_owned, DML_FEATURE_LEVEL level)
      : graph_(graph),
        level_(level),
        is_fusable_(find_fusable(graph)),
        builder_(std::move(is_owned)),
        values_(graph.types.size()) {}

  GraphDescription run(std::span<const Layout> arguments, const passes::Orders& orders) && {
    for (UINT index = 0; index < arguments.size(); ++index) {
      const Layout& layout = arguments[index];
      const Value whole{layout, &builder_, {.index = index, .bytes = bound_bytes(layout)}};
      values_[graph_.inputs[index]] =
          view(whole, {layout, -layout.extent().first / size_of(layout.dtype)});
    }
    for (const Node& node : graph_.nodes) {
      add(node);
    }
    Values results;
    for (size_t index = 0; index < orders.size(); ++index) {
      const Value& value = values_[graph_.outputs[index]];
      results.push_back(as_result(value, orders[index].value_or(value.order()), results));
    }
    return std::move(builder_).finish(results);
  }

 private:
  void add(const Node& node) {
    Values inputs;
    for (ValueId input : node.inputs) {
      inputs.push_back(values_[input]);
    }
    const auto* layer = node.as<ops::Recurrent>();
    if (!layer) {
      values_[node.outputs[0]] = translate_node(node, inputs, graph_.types[node.outputs[0]]);
      return;
    }
    Values outputs = recurrent(*layer, inputs);
    outputs.push_back(broadcast(like(outputs[0], 0.0), graph_.types[node.outputs.back()].shape));
    for (size_t index = 0; index < outputs.size(); ++index) {
      values_[node.outputs[index]] = outputs[index];
    }
  }

  Value translate_node(const Node& node, const Values& in, const TensorType& type) {
    if (type.size() == 0) {
      return {Layout::row_major(type), &builder_};
    }
    if (const auto* op = node.as<ops::Elementwise>()) {
      return fuse(node, op->function) ? in[0] : elementwise(op->function, in);
    }
    if (const auto* op = node.as<ViewOp>()) {
      return view_of(*op, in[0]);
    }
    if (const auto* op = node.as<ops::Fill>()) {
      return constant(builder_, op->value, type.dtype);
    }
    if (const auto* op = node.as<ops::Reduce>()) {
      return reduce(op->reduction, in[0], type.shape);
    }
    if (const auto* op = node.as<ops::Conv>()) {
      return conv(*op, in, level_);
    }
    if (const auto* op = node.as<ops::QuantizedConv>()) {
      return quantized_conv(*op, in);
    }
    if (const auto* op = node.as<ops::MaxPool>()) {
      return max_pool(*op, in[0]);
    }
    if (const auto* op = node.as<ops::MaxPoolGrad>()) {
      return max_pool_grad(*op, in[0], in[2]);
    }
    if (const auto* op = node.as<ops::Embed>()) {
      return pad(op->region, in[0], in[1], type.shape);
    }
    if (const auto* op = node.as<ops::Concatenate>()) {
      return concatenate(in, op->axis);
    }
    if (const auto* op = node.as<ops::Gather>()) {
      return gather(in[0], in[1], op->axis);
    }
    if (const auto* op = node.as<ops::Scatter>()) {
      return scatter(in[0], in[1], op->axis, type.shape[op->axis]);
    }
    if (node.as<ops::Matmul>()) {
      return matmul(in[0], in[1]);
    }
    if (node.as<ops::Iota>()) {
      return iota(builder_, type);
    }
    return cast(in[0], type.dtype);  // A Cast, or a Copy, which matters only for a result.
  }

  bool fuse(const Node& node, Function function) {
    const auto fused = is_fusable_[node.inputs[0]] ? activation(builder_, function) : std::nullopt;
    return fused && builder_.fuse(values_[node.inputs[0]], *fused);
  }

  // The value itself if it can be handed over whole, else a copy.
  Value as_result(const Value& value, const Dims& order, const Values& others) {
    const Layout dense = Layout::dense(value, order);
    if (value.size() == 0) {
      return {dense, &builder_};
    }
    const bool is_whole = value.source.node != Source::kArgument && value.is_dense(order) &&
                          value.source.bytes == bound_bytes(dense);
    const bool is_taken = std::ranges::count(others, value.source, &Value::source) > 0;
    return is_whole && !is_taken ? value.as(dense) : copy(value, order);
  }

  const Graph& graph_;
  const DML_FEATURE_LEVEL level_;
  const std::vector<bool> is_fusable_;
  Builder builder_;
  Values values_;
};

// Halves go straight to an operator only where it is all of the op, and accumulates in float32.
bool takes_halves(const Node& node) {
  if (const auto* op = node.as<ops::Elementwise>()) {
    return op->function != Function::Power && op->function != Function::Arctan2;
  }
  if (const auto* op = node.as<ops::Conv>()) {
    return op->direction == AlgorithmKind::ConvForward || node.inputs.size() == 2;
  }
  return !node.op->computes() || is_any<ops::Matmul, ops::MaxPool>(node);
}

}  // namespace

bool is_translatable(const Graph& graph, const Node& node, DML_FEATURE_LEVEL level) {
  const DType dtype = graph.types[node.inputs.empty() ? node.outputs[0] : node.inputs[0]].dtype;
  if (is_half(dtype) && !takes_halves(node)) {
    return false;
  }
  if (const auto* op = node.as<ops::Conv>()) {
    return is_native(*op);
  }
  if (const auto* op = node.as<ops::QuantizedConv>()) {
    return is_native(*op, level);
  }
  if (const auto* op = node.as<ops::MaxPool>()) {
    return is_native(*op, dtype);
  }
  if (const auto* op = node.as<ops::MaxPoolGrad>()) {
    return is_native(*op, dtype);
  }
  if (const auto* op = node.as<ops::Recurrent>()) {
    return is_native(*op);
  }
  return is_any<ops::Elementwise, ViewOp, ops::Fill, ops::Cast, Copy, ops::Reduce, ops::Embed,
                ops::Concatenate, ops::Gather, ops::Scatter, ops::Matmul, ops::Iota>(node);
}

GraphDescription translate(const Graph& graph, std::span<const Layout> arguments,
                           const passes::Orders& orders, std::vector<bool> is_owned,
                           DML_FEATURE_LEVEL level) {
  return Translator(graph, std::move(is_owned), level).run(arguments, orders);
}

}  // namespace gpuops::directml
