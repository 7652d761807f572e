// Turns a graph into a CpuPlan, node by node.
//
// Each kernel asks for its inputs in the memory order that suits it, and says in which order it
// writes. A copy is made only where the two disagree, so an order carries through a network.
#pragma once

#include <map>

#include "backends/cpu/plan.h"
#include "backends/cpu/simd/kernels.h"

namespace gpuops::cpu {

using Orders = std::vector<std::optional<Dims>>;

class Planner {
 public:
  // The graph has been lowered and fused.
  Planner(const Kernels& kernels, const Graph& graph, std::span<const Layout> inputs,
          Orders result_orders);
  std::shared_ptr<const CpuPlan> build(const std::function<void(Planner&)>& plan_node);

  const Kernels& kernels() const { return kernels_; }
  const Graph& graph() const { return graph_; }
  // The one that is being planned. Indices below count its inputs and outputs.
  const Node& node() const { return *node_; }
  const TensorType& output_type(size_t index) const { return graph_.types[node_->outputs[index]]; }
  // The order in which the caller wants an output, if it is one of the graph's.
  std::optional<Dims> wanted_order(size_t index) const;

  // As it lies.
  Operand input(size_t index);
  Operand dense_input(size_t index, const Dims& order);
  Operand row_major_input(size_t index);
  // As it lies if the last axis is contiguous, else row-major.
  Operand input_with_dense_rows(size_t index);

  Operand temporary(const TensorType& type, const Dims& order, int64_t least_bytes = 0);
  Operand output(size_t index, const Dims& order, int64_t least_bytes = 0);
  Operand row_major_output(size_t index);
  void set_output(size_t index, const Operand& operand);
  Operand constant(Number value, DType dtype);
  // Says that the next step works even if a new `output` lies where `input` does.
  void allow_in_place(const Operand& output, const Operand& input);

  // `how` says which kernel this is, and why.
  void add_step(std::string_view how, std::function<void(const Frame&)> run,
                int64_t scratch_bytes = 0);
  void add_copy(const Operand& from, const Operand& to, std::string_view why);

 private:
  Operand touch(const Operand& operand);
  Operand result(ValueId value, const Dims& order);

  const Kernels& kernels_;
  const Graph& graph_;
  const Orders result_orders_;
  const Node* node_ = nullptr;
  std::shared_ptr<CpuPlan> plan_ = std::make_shared<CpuPlan>();
  std::vector<Operand> values_;
  std::multimap<ValueId, Operand> copies_;
  std::vector<int> touched_;  // The storages that the current node's steps may use.
};

// Calls `function(float{})` or `function(double{})`.
template <class Function>
void with_float_type(DType dtype, Function&& function) {
  if (dtype == DType::Float32) {
    function(float{});
  } else {
    function(double{});
  }
}

}  // namespace gpuops::cpu
