#include "backends/cpu/planner.h"

#include "backends/cpu/copy.h"

namespace gpuops::cpu {

Planner::Planner(const Kernels& kernels, const Graph& graph, std::span<const Layout> inputs,
                 Orders result_orders)
    : kernels_(kernels),
      graph_(graph),
      result_orders_(std::move(result_orders)),
      values_(graph.types.size()) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    values_[graph.inputs[index]] = {inputs[index], static_cast<int>(index)};
    plan_->storages.push_back({Storage::Kind::Input});
  }
}

std::shared_ptr<const CpuPlan> Planner::build(const std::function<void(Planner&)>& plan_node) {
  for (const Node& node : graph_.nodes) {
    node_ = &node;
    touched_.clear();
    plan_node(*this);
  }
  node_ = nullptr;
  for (size_t index = 0; index < graph_.outputs.size(); ++index) {
    touched_.clear();
    const Operand& value = values_[graph_.outputs[index]];
    const bool stays_a_view =
        !result_orders_[index] && plan_->storages[value.storage].kind == Storage::Kind::Input;
    plan_->results.push_back(stays_a_view ? value
                                          : result(graph_.outputs[index],
                                                   result_orders_[index].value_or(value.order())));
  }
  plan_->pack_arena();
  return plan_;
}

// The value's own storage if it can be handed over whole, else a copy.
Operand Planner::result(ValueId value, const Dims& order) {
  Operand operand = touch(values_[value]);
  const Storage& storage = plan_->storages[operand.storage];
  const bool is_whole = operand.offset == 0 && storage.array_bytes == operand.bytes();
  if (storage.kind != Storage::Kind::Temporary || !is_whole || !operand.is_dense(order)) {
    const Operand copy = temporary(operand, order);
    add_copy(operand, copy, "into a result of its own, in the order of the inputs");
    operand = copy;
  }
  plan_->storages[operand.storage].kind = Storage::Kind::Result;
  return {Layout::dense(operand, order), operand.storage};
}

std::optional<Dims> Planner::wanted_order(size_t index) const {
  const auto found = std::ranges::find(graph_.outputs, node_->outputs[index]);
  return found == graph_.outputs.end() ? std::nullopt
                                       : result_orders_[found - graph_.outputs.begin()];
}

Operand Planner::touch(const Operand& operand) {
  touched_.push_back(operand.storage);
  return operand;
}

Operand Planner::input(size_t index) {
  return touch(values_[node_->inputs[index]]);
}

Operand Planner::dense_input(size_t index, const Dims& order) {
  const ValueId value = node_->inputs[index];
  const auto canonical = [&](const Operand& operand) {
    return touch({Layout::dense(operand, order), operand.storage, operand.offset});
  };
  if (values_[value].is_dense(order)) {
    return canonical(values_[value]);
  }
  for (auto [copy, end] = copies_.equal_range(value); copy != end; ++copy) {
    if (copy->second.is_dense(order)) {
      return canonical(copy->second);
    }
  }
  const Operand copy = temporary(values_[value], order);
  add_copy(input(index), copy, text("into the order that ", node_->op->name(), " reads"));
  copies_.emplace(value, copy);
  return copy;
}

Operand Planner::row_major_input(size_t index) {
  return dense_input(index, Dims::range(values_[node_->inputs[index]].rank()));
}

Operand Planner::input_with_dense_rows(size_t index) {
  const Operand& operand = values_[node_->inputs[index]];
  return operand.strides.back() == 1 ? touch(operand) : row_major_input(index);
}

Operand Planner::temporary(const TensorType& type, const Dims& order, int64_t least_bytes) {
  const size_t step = plan_->steps.size();
  plan_->storages.push_back({Storage::Kind::Temporary,
                             std::max(type.bytes(), least_bytes),
                             0,
                             step,
                             step,
                             {},
                             type.bytes()});
  return touch({Layout::dense(type, order), static_cast<int>(plan_->storages.size()) - 1});
}

Operand Planner::output(size_t index, const Dims& order, int64_t least_bytes) {
  return values_[node_->outputs[index]] = temporary(output_type(index), order, least_bytes);
}

Operand Planner::row_major_output(size_t index) {
  return output(index, Dims::range(output_type(index).rank()));
}

void Planner::set_output(size_t index, const Operand& operand) {
  values_[node_->outputs[index]] = operand;
}

Operand Planner::constant(Number value, DType dtype) {
  plan_->storages.push_back(
      {Storage::Kind::Constant, size_of(dtype), std::ssize(plan_->constants)});
  alignas(int64_t) std::byte bytes[sizeof(int64_t)] = {};
  write_number(value, dtype, bytes);
  plan_->constants.push_back(std::bit_cast<int64_t>(bytes));
  return {{{dtype, {}}, {}}, static_cast<int>(plan_->storages.size()) - 1};
}

void Planner::allow_in_place(const Operand& output, const Operand& input) {
  Storage& storage = plan_->storages[output.storage];
  if (input.offset == 0 && plan_->storages[input.storage].bytes == storage.bytes &&
      storage.first_step == plan_->steps.size()) {
    storage.may_replace.push_back(input.storage);
  }
}

void Planner::add_step(std::string_view how, std::function<void(const Frame&)> run,
                       int64_t scratch_bytes) {
  for (int storage : touched_) {
    plan_->storages[storage].last_step = plan_->steps.size();
  }
  plan_->scratch_bytes = std::max(plan_->scratch_bytes, scratch_bytes);
  plan_->steps.push_back(
      {node_ ? text(node_->op->name(), " -> ", output_type(0), ": ", how) : text("result: ", how),
       std::move(run)});
}

void Planner::add_copy(const Operand& from, const Operand& to, std::string_view why) {
  if (to.size() == 0) {
    return;
  }
  add_step(text("copy ", from.type(), ' ', why),
           [copy = StridedCopy(kernels_, from, to), from, to](const Frame& frame) {
             copy.run(frame.at(from), frame.at(to));
           });
}

}  // namespace gpuops::cpu
