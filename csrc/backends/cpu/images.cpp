#include "backends/cpu/images.h"

#include "ops/conv.h"
#include "passes/fuse.h"

namespace gpuops::cpu {

Images::Images(const Graph& graph, steps::InputLayouts inputs, const steps::Orders& result_orders)
    : is_channels_last_(graph.types.size()) {
  std::vector<bool> may_be(graph.types.size());
  for (size_t value = 0; value < may_be.size(); ++value) {
    may_be[value] = graph.types[value].rank() > 2;
  }
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    if (const ValueId value = graph.outputs[index]; may_be[value] && result_orders[index]) {
      may_be[value] = result_orders[index] == channels_last(graph.types[value].rank());
    }
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    is_channels_last_[graph.inputs[index]] =
        may_be[graph.inputs[index]] && inputs[index].is_dense(channels_last(inputs[index].rank()));
  }
  const auto writes_so = [&](const Node& node) {
    if (const auto* fused = node.as<passes::Fused>()) {
      const auto is_whole = [&](ValueId input) { return graph.types[input].shape == fused->shape; };
      return std::ranges::any_of(node.inputs, is_whole) &&
             std::ranges::all_of(node.inputs, [&](ValueId input) {
               return !is_whole(input) || is_channels_last_[input];
             });
    }
    return node.as<ops::WindowOp>() &&
           node.op->algorithm_kind() != AlgorithmKind::ConvBackwardFilter;
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      is_channels_last_[output] = may_be[output] && writes_so(node);
    }
  }
}

}  // namespace gpuops::cpu
