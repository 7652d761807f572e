#include "backends/steps/stages.h"

#include <utility>

#include "core/dispatch.h"
#include "ops/types.h"

namespace gpuops::steps {
namespace {

enum class Side { Host, Device };

// Arrays pass from stage to stage in numbered slots, of which the first hold the plan's inputs.
struct Stage {
  Side side;
  std::shared_ptr<const Plan> plan = {};
  std::vector<std::pair<int, Side>> inputs = {};
  std::vector<int> outputs = {};
};

// Constants and views cost nothing, so each stage that needs one has its own.
bool is_free(const Node& node) {
  return node.as<ops::Fill>() || node.as<ViewOp>();
}

// Moves the tensors in one transfer. Each keeps its strides, and is aligned.
void upload_together(Backend& device, const std::vector<Tensor*>& tensors) {
  std::vector<std::byte> bytes;
  for (Tensor* tensor : tensors) {
    const auto [first, count] = tensor->extent();
    const int64_t offset = round_up(std::ssize(bytes) - first, kVectorAlignment);
    bytes.resize(offset + first + count);
    std::copy_n(tensor->data() + first, count, bytes.data() + offset + first);
    tensor->offset = offset;
  }
  const Tensor all =
      Tensor::allocate(device, Layout::row_major({DType::UInt8, {std::ssize(bytes)}}));
  if (!bytes.empty()) {
    device.upload(bytes.data(), all);
  }
  for (Tensor* tensor : tensors) {
    tensor->buffer = all.buffer;
  }
}

// Waits for the device, unless the tensor is a constant that has been read before.
Tensor download(const Tensor& tensor) {
  if (!tensor.buffer->packed) {
    return transfer(tensor, host());
  }
  Description key(Description::Style::Key);
  key.add("side", "host").add("offset", tensor.offset);
  key.add("type", tensor.type()).add("strides", tensor.strides);
  return *std::static_pointer_cast<const Tensor>(tensor.buffer->packed->get(
      key.str(), [&] { return std::make_shared<const Tensor>(transfer(tensor, host())); }));
}

struct StagedPlan final : Plan {
  explicit StagedPlan(Backend& device) : device(device) {}

  Tensors run(std::span<const Tensor> given) const override {
    Tensors values(slots);
    std::ranges::copy(given, values.begin());
    for (const Stage& stage : stages) {
      Tensors outputs = stage.plan->run(gather(stage, values));
      for (size_t index = 0; index < outputs.size(); ++index) {
        values[stage.outputs[index]] = std::move(outputs[index]);
      }
    }
    Tensors outputs;
    for (int slot : results) {
      outputs.push_back(std::move(values[slot]));
    }
    return outputs;
  }

  Tensors gather(const Stage& stage, const Tensors& values) const {
    Tensors inputs;
    inputs.reserve(stage.inputs.size());
    std::vector<Tensor*> uploads;
    for (const auto& [slot, side] : stage.inputs) {
      const bool is_on_host = &values[slot].device() == &host();
      inputs.push_back(side == Side::Host && !is_on_host ? download(values[slot]) : values[slot]);
      if (side == Side::Device && is_on_host) {
        uploads.push_back(&inputs.back());
      }
    }
    if (!uploads.empty()) {
      upload_together(device, uploads);
    }
    return inputs;
  }

  std::vector<std::string> explain() const override {
    std::vector<std::string> lines;
    for (const Stage& stage : stages) {
      for (const std::string& line : stage.plan->explain()) {
        lines.push_back(stage.side == Side::Host ? line + ", on the CPU" : line);
      }
    }
    return lines;
  }

  int64_t workspace_bytes() const override {
    int64_t most = 0;
    for (const Stage& stage : stages) {
      most = std::max(most, stage.plan->workspace_bytes());
    }
    return most;
  }

  Backend& device;
  std::vector<Stage> stages;
  int slots = 0;
  std::vector<int> results;
};

class Cutter {
 public:
  Cutter(Backend& device, const Graph& graph, InputLayouts inputs, Orders orders,
         const CompileStage& compile)
      : graph_(graph),
        orders_(std::move(orders)),
        compile_(compile),
        plan_(std::make_shared<StagedPlan>(device)),
        values_(graph.types.size()) {
    plan_->results.resize(graph.outputs.size(), -1);
    for (size_t index = 0; index < inputs.size(); ++index) {
      values_[graph.inputs[index]] = {.layout = inputs[index], .slot = plan_->slots++};
    }
    for (const Node& node : graph.nodes) {
      for (ValueId output : node.outputs) {
        values_[output].producer = &node;
      }
      for (ValueId input : is_free(node) ? ValueIds{} : node.inputs) {
        values_[root_of(input)].readers.push_back(&node);
      }
    }
  }

  std::shared_ptr<const Plan> cut() {
    std::vector<const Node*> pending[2];  // By side.
    const auto flush = [&](bool is_last) {
      add_stage(Side::Host, std::exchange(pending[0], {}), is_last);
      add_stage(Side::Device, std::exchange(pending[1], {}), is_last);
    };
    for (const Node& node : graph_.nodes) {
      if (is_free(node)) {
        continue;
      }
      if (node.is_on_host && std::ranges::any_of(node.inputs, [&](ValueId input) {
            return std::ranges::count(pending[1], values_[root_of(input)].producer);
          })) {
        flush(false);
      }
      pending[!node.is_on_host].push_back(&node);
    }
    flush(true);
    return plan_;
  }

 private:
  struct Value {
    InputLayout layout = {};  // Once it has a slot.
    int slot = -1;
    const Node* producer = nullptr;
    std::vector<const Node*> readers = {};  // Also of its views.
  };

  // One stage, as it grows.
  struct Part {
    Stage stage;
    Graph graph;
    std::vector<InputLayout> layouts;
    std::map<std::pair<ValueId, Side>, ValueId> inner;
  };

  // What a value is a view of.
  ValueId root_of(ValueId value) const {
    const Node* producer = values_[value].producer;
    return producer && producer->as<ViewOp>() ? root_of(producer->inputs[0]) : value;
  }

  // Results lie where plain calls would have left them.
  Side side_of_result(ValueId value) const {
    const Value& root = values_[root_of(value)];
    const bool is_on_host = root.producer
                                ? root.producer->is_on_host && !root.producer->as<HostOp>()
                                : root.layout.is_on_host;
    return is_on_host ? Side::Host : Side::Device;
  }

  ValueId fetch(Part& part, ValueId value, Side side) const {
    if (const auto found = part.inner.find({value, side}); found != part.inner.end()) {
      return found->second;
    }
    const Value& known = values_[value];
    if (known.producer && is_free(*known.producer)) {
      add_node(part, *known.producer, side);
      return part.inner.at({value, side});
    }
    InputLayout layout = known.layout;
    if (layout.is_on_host != (side == Side::Host)) {
      layout = {layout.is_on_host ? layout : Layout::dense(layout, layout.order()),
                side == Side::Host};
    }
    part.layouts.push_back(layout);
    part.stage.inputs.push_back({known.slot, side});
    part.graph.inputs.push_back(part.graph.add_value(layout));
    return part.inner[{value, side}] = part.graph.inputs.back();
  }

  void add_node(Part& part, const Node& node, Side side) const {
    Node copy{node.op, {}, {}, node.algorithm};
    for (ValueId input : node.inputs) {
      const bool on_host = node.op->reads_on_host(copy.inputs.size());
      copy.inputs.push_back(fetch(part, input, on_host ? Side::Host : side));
    }
    for (ValueId output : node.outputs) {
      copy.outputs.push_back(part.graph.add_value(graph_.types[output]));
      part.inner[{output, side}] = copy.outputs.back();
    }
    part.graph.nodes.push_back(std::move(copy));
  }

  int add_output(Part& part, ValueId value, Side side) {
    part.graph.outputs.push_back(fetch(part, value, side));
    part.stage.outputs.push_back(plan_->slots++);
    return part.stage.outputs.back();
  }

  void add_stage(Side side, const std::vector<const Node*>& nodes, bool is_last) {
    Part part{{side}};
    for (const Node* node : nodes) {
      add_node(part, *node, side);
    }
    const auto is_here = [&](const Node* node) { return std::ranges::binary_search(nodes, node); };
    ValueIds handed_on;
    for (const Node* node : nodes) {
      for (ValueId output : node->outputs) {
        const bool is_uploaded = side != side_of_result(output) &&
                                 std::ranges::count(graph_.outputs, output,
                                                    [&](ValueId value) { return root_of(value); });
        if (is_uploaded || !std::ranges::all_of(values_[output].readers, is_here)) {
          values_[output].slot = add_output(part, output, side);
          handed_on.push_back(output);
        }
      }
    }
    Orders orders = passes::result_orders(part.graph, part.layouts);
    for (size_t index = 0; index < handed_on.size(); ++index) {
      values_[handed_on[index]].layout = {
          Layout::dense(graph_.types[handed_on[index]], *orders[index]), side == Side::Host};
    }
    for (size_t index = 0; index < graph_.outputs.size(); ++index) {
      const ValueId output = graph_.outputs[index];
      if (plan_->results[index] < 0 && side_of_result(output) == side &&
          (is_last || is_here(values_[root_of(output)].producer))) {
        plan_->results[index] = add_output(part, output, side);
        orders.push_back(orders_[index]);
      }
    }
    if (!nodes.empty() || !orders.empty()) {
      part.stage.plan = side == Side::Host ? host().compile(part.graph, part.layouts)
                                           : compile_(part.graph, part.layouts, std::move(orders));
      plan_->stages.push_back(std::move(part.stage));
    }
  }

  const Graph& graph_;
  const Orders orders_;
  const CompileStage& compile_;
  std::shared_ptr<StagedPlan> plan_;
  std::vector<Value> values_;
};

}  // namespace

std::shared_ptr<const Plan> compile_in_stages(Backend& device, const Graph& graph,
                                              InputLayouts inputs, const passes::Target& target,
                                              const CompileStage& compile_stage) {
  Orders orders = passes::result_orders(graph, inputs);
  const Graph lowered = passes::lower(graph, target, inputs);
  if (std::ranges::none_of(inputs, &InputLayout::is_on_host) &&
      std::ranges::none_of(lowered.nodes, &Node::is_on_host)) {
    return compile_stage(lowered, inputs, std::move(orders));
  }
  return Cutter(device, lowered, inputs, std::move(orders), compile_stage).cut();
}

}  // namespace gpuops::steps
