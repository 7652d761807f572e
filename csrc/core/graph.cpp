#include "core/graph.h"

namespace gpuops {

Graph Graph::of_one(OpPointer op, const std::vector<TensorType>& inputs,
                    const std::vector<TensorType>& results, std::string_view algorithm) {
  Graph graph;
  for (const TensorType& input : inputs) {
    graph.inputs.push_back(graph.add_value(input));
  }
  for (const TensorType& result : results) {
    graph.outputs.push_back(graph.add_value(result));
  }
  graph.nodes.push_back({std::move(op), graph.inputs, graph.outputs, std::string(algorithm)});
  return graph;
}

ValueId Graph::add_value(const TensorType& type) {
  types.push_back(type);
  return static_cast<ValueId>(types.size()) - 1;
}

std::vector<TensorType> Graph::types_of(const ValueIds& values) const {
  std::vector<TensorType> result;
  result.reserve(values.size());
  for (ValueId value : values) {
    result.push_back(types[value]);
  }
  return result;
}

std::string Graph::describe(const Node& node) const {
  std::string result = text(node.op->name(), '[', attributes_of(*node.op), ']');
  for (ValueId input : node.inputs) {
    result += text(' ', types[input]);
  }
  return result;
}

std::string attributes_of(const Op& op) {
  Description description(Description::Style::Text);
  op.describe(description);
  return description.str();
}

}  // namespace gpuops
