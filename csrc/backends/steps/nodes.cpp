#include "backends/steps/nodes.h"

#include "ops/scan.h"
#include "ops/shape.h"
#include "ops/types.h"

namespace gpuops::steps {
namespace {

void plan_fill(Planner& planner) {
  planner.set_output(
      0, planner.constant(planner.node().as<ops::Fill>()->value, planner.output_type(0).dtype));
}

void plan_view(Planner& planner) {
  const ViewOp& op = *planner.node().as<ViewOp>();
  Operand input = planner.input(0);
  if (!op.view(input)) {
    input = planner.row_major_input(0);
  }
  planner.set_output(0, input.viewed(*op.view(input)));
}

void plan_copy(Planner& planner) {
  const Operand input = planner.input(0);
  planner.add_copy(input, planner.output(0, planner.wanted_order(0).value_or(input.order())),
                   "as asked");
}

void plan_embed(Planner& planner) {
  const Operand input = planner.input(0);
  const Operand fill = planner.input(1);
  const Operand output = planner.output(0, planner.wanted_order(0).value_or(input.order()));
  planner.add_copy(fill.broadcast(output.shape), output, "of padding");
  planner.add_copy(input, output.viewed(planner.node().as<ops::Embed>()->region.within(output)),
                   "into its place");
}

void plan_concatenate(Planner& planner) {
  const int axis = planner.node().as<ops::Concatenate>()->axis;
  const Operand output =
      planner.output(0, planner.wanted_order(0).value_or(planner.input(0).order()));
  int64_t first = 0;
  for (size_t index = 0; index < planner.node().inputs.size(); ++index) {
    const Operand input = planner.input(index);
    const ops::Region region =
        ops::Region::whole(output.shape).along(axis, first, input.shape[axis]);
    planner.add_copy(input, output.viewed(region.within(output)), "into its place");
    first += input.shape[axis];
  }
}

constexpr NodePlanner<Planner> kNodes[] = {
    {is<ops::Fill>, plan_fill},   {is<ViewOp>, plan_view},
    {is<Copy>, plan_copy},        {is<ops::Concatenate>, plan_concatenate},
    {is<ops::Embed>, plan_embed}, {is<ops::Scan>, plan_scan},
};

Dims loop_order(const Planner& planner, const Dims& shape, std::span<const Operand> inputs) {
  std::vector<Dims> votes;
  for (size_t index = 0; index < planner.node().outputs.size(); ++index) {
    if (const auto order = planner.wanted_order(index);
        order && planner.output_type(index).shape == shape) {
      votes.push_back(*order);
    }
  }
  for (const Operand& input : inputs) {
    if (!input.is_broadcast()) {
      votes.push_back(input.order());
    }
  }
  const auto support = [&](const Dims& order) { return std::ranges::count(votes, order); };
  return votes.empty() ? Dims::range(shape.size()) : *std::ranges::max_element(votes, {}, support);
}

}  // namespace

void (*common_planner(const Node& node))(Planner&) {
  return find_planner(kNodes, node);
}

FusedOperands fused_operands(Planner& planner, const passes::Fused& op) {
  FusedOperands operands;
  for (size_t index = 0; index < op.body.inputs.size(); ++index) {
    operands.inputs.push_back(planner.input(index).broadcast(op.shape));
  }
  operands.order = loop_order(planner, op.shape, operands.inputs);
  for (size_t index = 0; index < op.body.outputs.size(); ++index) {
    operands.outputs.push_back(planner.output(index, operands.order));
  }
  return operands;
}

}  // namespace gpuops::steps
