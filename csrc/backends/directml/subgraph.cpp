// Runs one DirectML graph.
#include "backends/directml/buffer.h"
#include "backends/directml/graph/translate.h"
#include "backends/directml/plan.h"
#include "backends/directml/runtime/executable.h"
#include "ops/types.h"

namespace gpuops::directml {
namespace {

std::atomic<int64_t> subgraph_count{0};

class SubgraphPlan final : public Plan {
 public:
  SubgraphPlan(const Context& context, const Graph& graph, const Layouts& arguments,
               const passes::Orders& orders)
      : context_(context),
        graph_(graph),
        arguments_(arguments),
        orders_(orders),
        description_(describe(std::vector<bool>(arguments.size()))) {}

  const Layouts& results() const { return description_.results; }

  Tensors run(std::span<const Tensor> arguments) const override {
    Tensors outputs;
    std::vector<Range> written;
    for (const Layout& layout : results()) {
      outputs.push_back(Tensor::allocate(context_.backend, layout));
      if (layout.size() > 0) {
        written.push_back(range_in(outputs.back(), 0, bound_bytes(layout)));
      }
    }
    if (!written.empty()) {
      const std::vector<bool> is_owned = constant_weights(arguments);
      const std::shared_ptr<const Executable> executable = executable_for(arguments, is_owned);
      std::vector<Memory> copies;
      executable->run(bind(arguments, is_owned, false, copies), std::move(written));
    }
    return outputs;
  }

  std::vector<std::string> explain() const override {
    std::vector<std::string> names;
    std::string list;
    for (const Node& node : graph_.nodes) {
      const std::string name(node.op->name());
      if (!node.as<ViewOp>() && !node.as<ops::Fill>() && !std::ranges::count(names, name)) {
        list += names.empty() ? name : ", " + name;
        names.push_back(name);
      }
    }
    return {text(list, ": a DirectML graph of ", description_.operators.size(), " operators and ",
                 description_.fused_activations, " fused activations")};
  }

  int64_t workspace_bytes() const override {
    return description_.operators.empty() ? 0 : plain_executable()->workspace_bytes();
  }

 private:
  GraphDescription describe(const std::vector<bool>& is_owned) const {
    return translate(graph_, arguments_, orders_, is_owned, context_.queue.device().level());
  }

  // By argument.
  std::vector<bool> constant_weights(std::span<const Tensor> arguments) const {
    std::vector<bool> is_owned(arguments.size());
    for (const auto& [argument, is_weight] : description_.inputs) {
      is_owned[argument] = is_weight && arguments[argument].buffer->packed;
    }
    return is_owned;
  }

  std::shared_ptr<const Executable> plain_executable() const {
    return plain_.get("", [&] {
      return std::make_shared<const Executable>(context_.queue, description_, std::vector<Range>());
    });
  }

  // DirectML takes its copy of a constant when a graph is initialized, which can happen only once.
  // So each set of constants has an executable of its own, kept for as long as the first of them.
  std::shared_ptr<const Executable> executable_for(std::span<const Tensor> arguments,
                                                   const std::vector<bool>& is_owned) const {
    Description key(Description::Style::Key);
    key.add("use", "directml").add("subgraph", serial_);
    Buffer* keeper = nullptr;
    for (size_t index = 0; index < arguments.size(); ++index) {
      if (is_owned[index]) {
        auto& buffer = static_cast<DeviceBuffer&>(*arguments[index].buffer);
        key.add("argument", index).add("buffer", buffer.serial);
        key.add("offset", arguments[index].offset);
        keeper = keeper ? keeper : &buffer;
      }
    }
    if (!keeper) {
      return plain_executable();
    }
    return std::static_pointer_cast<const Executable>(keeper->packed->get(key.str(), [&] {
      std::vector<Memory> copies;
      return std::make_shared<const Executable>(context_.queue, describe(is_owned),
                                                bind(arguments, is_owned, true, copies));
    }));
  }

  // Either the inputs that DirectML owns or the others. One that is not aligned is copied.
  std::vector<Range> bind(std::span<const Tensor> arguments, const std::vector<bool>& is_owned,
                          bool owned_ones, std::vector<Memory>& copies) const {
    std::vector<Range> ranges;
    for (const GraphDescription::Input& input : description_.inputs) {
      Range& range = ranges.emplace_back();
      if (is_owned[input.argument] != owned_ones) {
        continue;
      }
      const Tensor& tensor = arguments[input.argument];
      const auto [first, count] = tensor.extent();
      range = range_in(tensor, first, count);
      if (range.Offset % DML_MINIMUM_BUFFER_TENSOR_ALIGNMENT != 0) {
        copies.push_back(context_.queue.allocate(count));
        const Range aligned{copies.back().get(), 0, range.SizeInBytes};
        context_.queue.copy(range, aligned);
        range = aligned;
      }
      range.SizeInBytes = static_cast<UINT64>(bound_bytes(tensor));
    }
    return ranges;
  }

  const Context context_;
  const Graph graph_;
  const Layouts arguments_;
  const passes::Orders orders_;
  const GraphDescription description_;  // With no constants.
  const int64_t serial_ = ++subgraph_count;
  mutable Cache<const Executable> plain_{1};  // Made when it is first needed.
};

}  // namespace

Part plan_subgraph(const Context& context, const Graph& graph, const Layouts& inputs,
                   const passes::Orders& orders) {
  const auto plan = std::make_shared<const SubgraphPlan>(context, graph, inputs, orders);
  return {plan, plan->results()};
}

}  // namespace gpuops::directml
