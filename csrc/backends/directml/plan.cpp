#include "backends/directml/plan.h"

#include "passes/partition.h"

namespace gpuops::directml {
namespace {

template <class Item>
std::vector<Item> look_up(const std::vector<Item>& items, const ValueIds& values) {
  std::vector<Item> found;
  for (ValueId value : values) {
    found.push_back(items[value]);
  }
  return found;
}

template <class Items, class Item>
void store(std::vector<Item>& items, const ValueIds& values, const Items& given) {
  for (size_t index = 0; index < values.size(); ++index) {
    items[values[index]] = given[index];
  }
}

struct Step {
  std::shared_ptr<const Plan> plan;
  ValueIds inputs;
  ValueIds outputs;
  ValueIds last_read = {};
};

struct Sequence final : Plan {
  explicit Sequence(Queue& queue) : queue(queue) {}

  Tensors run(std::span<const Tensor> given) const override {
    Tensors values(value_count);
    store(values, inputs, given);
    for (const Step& step : steps) {
      store(values, step.outputs, step.plan->run(look_up(values, step.inputs)));
      for (ValueId value : step.last_read) {
        values[value].buffer.reset();
      }
    }
    queue.submit_if_idle();
    return look_up(values, outputs);
  }

  std::vector<std::string> explain() const override {
    std::vector<std::string> lines;
    for (const Step& step : steps) {
      std::ranges::move(step.plan->explain(), std::back_inserter(lines));
    }
    return lines;
  }

  int64_t workspace_bytes() const override {
    int64_t most = 0;
    for (const Step& step : steps) {
      most = std::max(most, step.plan->workspace_bytes());
    }
    return most + passed_bytes;
  }

  void find_last_reads(const Graph& graph) {
    std::vector<Step*> last(value_count);
    for (Step& step : steps) {
      for (ValueId value : step.outputs) {
        last[value] = &step;
      }
      for (ValueId value : step.inputs) {
        last[value] = last[value] ? &step : nullptr;
      }
    }
    for (ValueId value = 0; value < std::ssize(last); ++value) {
      if (last[value] && std::ranges::count(outputs, value) == 0) {
        last[value]->last_read.push_back(value);
        passed_bytes += graph.types[value].bytes();
      }
    }
  }

  Queue& queue;
  size_t value_count = 0;
  ValueIds inputs;
  ValueIds outputs;
  std::vector<Step> steps;
  int64_t passed_bytes = 0;
};

// A graph in which each array that needs a certain order comes from a Copy. Within a DirectML graph
// that costs nothing if the array is made in that order anyway.
struct OrderedGraph {
  OrderedGraph(const Graph& given, const passes::Orders& result_orders)
      : graph{given.types, given.inputs}, orders(given.types.size()) {
    for (Node node : given.nodes) {
      const auto* scan = node.as<ops::Scan>();
      for (size_t index = 0; scan && index < scan->carries; ++index) {
        ValueId& carry = node.inputs[index];
        carry = add_copy(carry, Dims::range(graph.types[carry].rank()));
      }
      graph.nodes.push_back(std::move(node));
    }
    for (size_t index = 0; index < given.outputs.size(); ++index) {
      graph.outputs.push_back(add_copy(given.outputs[index], result_orders[index]));
    }
  }

  ValueId add_copy(ValueId value, const std::optional<Dims>& order) {
    const ValueId copy = graph.add_value(TensorType(graph.types[value]));
    graph.nodes.push_back({std::make_shared<Copy>(), {value}, {copy}});
    orders.push_back(order);
    return copy;
  }

  Graph graph;
  passes::Orders orders;  // By ValueId.
};

}  // namespace

std::shared_ptr<const Plan> plan_graph(const Context& context, const Graph& graph,
                                       const Layouts& inputs, const passes::Orders& orders) {
  const OrderedGraph ordered(graph, orders);
  const Graph parts =
      passes::partition(ordered.graph, [](const Node& node) { return !node.as<ops::Scan>(); });

  const auto sequence = std::make_shared<Sequence>(context.queue);
  sequence->value_count = parts.types.size();
  sequence->inputs = parts.inputs;
  sequence->outputs = parts.outputs;
  Layouts layouts(parts.types.size());
  store(layouts, parts.inputs, inputs);
  for (const Node& node : parts.nodes) {
    const Layouts operands = look_up(layouts, node.inputs);
    const auto* scan = node.as<ops::Scan>();
    const Part part = scan ? plan_scan(context, *scan, operands)
                           : plan_subgraph(context, node.as<passes::Subgraph>()->body, operands,
                                           look_up(ordered.orders, node.outputs));
    store(layouts, node.outputs, part.results);
    sequence->steps.push_back({part.plan, node.inputs, node.outputs});
  }
  sequence->find_last_reads(parts);
  return sequence;
}

}  // namespace gpuops::directml
