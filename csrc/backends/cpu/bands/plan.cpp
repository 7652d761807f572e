// Plans a Banded node: finds the part that each node of its body plays, and its operands.
#include "backends/cpu/bands/form.h"
#include "backends/cpu/bands/kernel.h"
#include "backends/cpu/conv/operands.h"
#include "backends/cpu/nodes.h"

namespace gpuops::cpu {
namespace {

template <class T>
class BandPlanner {
 public:
  BandPlanner(Planner& planner, const ops::Conv& op)
      : planner_(planner),
        body_(planner.node().as<Banded>()->body),
        order_(channels_last(op.x_shape.size())),
        kernel_(std::make_shared<BandKernel<T>>(planner.kernels(), op)) {}

  void run() {
    std::string how;
    std::optional<size_t> dw_index;
    for (const Node& node : body_.nodes) {
      how += (how.empty() ? "" : "; ") + describe(node);
      if (const auto* op = node.as<ops::Conv>();
          op && op->direction == AlgorithmKind::ConvBackwardFilter) {
        add_filter(node, *op);
        dw_index = index_in(body_.outputs, node.outputs[0]);
      } else if (op) {
        add_sweep(node, *op);
      } else if (kernel_->sweep && std::ranges::count(node.inputs, written_)) {
        add_follower(node);
      }
    }
    planner_.add_step(
        how, [kernel = kernel_](const Frame& frame) { kernel->run(frame); },
        kernel_->scratch_bytes());
    if (dw_index) {
      finish_weight_gradient(planner_, *dw_index, kernel_->dw);
    }
  }

 private:
  static std::optional<size_t> index_in(const ValueIds& values, ValueId value) {
    const auto found = std::ranges::find(values, value);
    return found == values.end() ? std::nullopt : std::optional<size_t>(found - values.begin());
  }

  std::string describe(const Node& node) const {
    if (const auto* fused = node.as<passes::Fused>()) {
      return names_of(fused->body);
    }
    if (!node.as<ops::Conv>()) {
      return std::string(node.op->name());
    }
    const Choice choice = choose_algorithm(host(), body_, node);
    return text(node.op->name(), " by ", choice.algorithm, " (", choice.reason, ")");
  }

  // Null for a value that stays within the body.
  Operand output(ValueId value) {
    const auto index = index_in(body_.outputs, value);
    return index ? planner_.output(*index, order_) : Operand();
  }

  void make_loop(std::optional<LineLoop>& loop, const Node& node, const Lines& lines) {
    const auto& op = *node.as<passes::Fused>();
    std::vector<Operand> arrays;
    for (const ValueId value : node.inputs) {
      const auto index = index_in(body_.inputs, value);
      arrays.push_back(!index                                 ? Operand()
                       : body_.types[value].shape == op.shape ? planner_.dense_input(*index, order_)
                                                              : planner_.input(*index));
    }
    for (const ValueId value : node.outputs) {
      arrays.push_back(output(value));
    }
    loop.emplace(planner_.kernels(), op, lines, arrays);
  }

  void read(typename BandKernel<T>::Input& image, ValueId value, const Lines& lines) {
    if (const auto index = index_in(body_.inputs, value)) {
      image.stored = planner_.dense_input(*index, order_);
      return;
    }
    const auto gives = [&](const Node& node) { return node.outputs[0] == value; };
    make_loop(image.feed, *std::ranges::find_if(body_.nodes, gives), lines);
  }

  void add_sweep(const Node& node, const ops::Conv& op) {
    BandKernel<T>& kernel = *kernel_;
    if (kernel.sweep.emplace(planner_.kernels(), op).problem().is_data) {
      read(kernel.y, node.inputs[0], kernel.bands.y);
    } else {
      read(kernel.x, node.inputs[0], kernel.bands.x);
    }
    kernel.w = weights_input(planner_, *index_in(body_.inputs, node.inputs[1]));
    if (node.inputs.size() > 2) {
      kernel.bias = planner_.row_major_input(*index_in(body_.inputs, node.inputs[2]));
    }
    written_ = node.outputs[0];
    kernel.result = output(written_);
  }

  void add_filter(const Node& node, const ops::Conv& op) {
    BandKernel<T>& kernel = *kernel_;
    const ConvProblem& problem = kernel.filter.emplace(planner_.kernels(), op).problem();
    read(kernel.x, node.inputs[0], kernel.bands.x);
    read(kernel.y, node.inputs[1], kernel.bands.y);
    kernel.dw = start_weight_gradient(planner_, *index_in(body_.outputs, node.outputs[0]), problem);
  }

  void add_follower(const Node& node) {
    if (node.as<passes::Fused>()) {
      make_loop(kernel_->follower, node, kernel_->sweep->written());
    } else {
      kernel_->mean = output(node.outputs[0]);
      kernel_->variance = output(node.outputs[1]);
    }
  }

  Planner& planner_;
  const Graph& body_;
  const Dims order_;
  const std::shared_ptr<BandKernel<T>> kernel_;
  ValueId written_ = 0;
};

}  // namespace

void plan_bands(Planner& planner) {
  const Graph& body = planner.node().as<Banded>()->body;
  const Node& conv = *std::ranges::find_if(body.nodes, steps::is<ops::Conv>);
  with_float_type(body.types[conv.outputs[0]].dtype,
                  [&]<class T>(T) { BandPlanner<T>(planner, *conv.as<ops::Conv>()).run(); });
}

}  // namespace gpuops::cpu
