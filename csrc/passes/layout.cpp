#include "passes/layout.h"

namespace gpuops::passes {

Orders result_orders(const Graph& graph, std::span<const InputLayout> inputs) {
  std::vector<Layout> layouts(graph.types.size());
  std::vector<bool> views_input(graph.types.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    layouts[graph.inputs[index]] = inputs[index];
    views_input[graph.inputs[index]] = true;
  }

  std::vector<Layout> operands;
  for (const Node& node : graph.nodes) {
    operands.clear();
    for (ValueId input : node.inputs) {
      operands.push_back(layouts[input]);
    }
    const ViewOp* view_op = node.as<ViewOp>();
    if (const auto view = view_op ? view_op->view(operands[0]) : std::nullopt) {
      layouts[node.outputs[0]] = view->layout;
      views_input[node.outputs[0]] = views_input[node.inputs[0]];
      continue;
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const TensorType& type = graph.types[node.outputs[index]];
      layouts[node.outputs[index]] =
          Layout::dense(type, node.op->result_order(operands, {type, index}));
    }
  }

  Orders orders;
  for (ValueId output : graph.outputs) {
    orders.push_back(views_input[output] ? std::nullopt : std::optional(layouts[output].order()));
  }
  return orders;
}

}  // namespace gpuops::passes
