// The CPU's planner.
#pragma once

#include "backends/cpu/simd/kernels.h"
#include "backends/steps/nodes.h"

namespace gpuops::cpu {

using steps::Frame;
using steps::Operand;

class Planner final : public steps::Planner {
 public:
  // Lowers, fuses and plans.
  static std::shared_ptr<const steps::StepPlan> compile(const Graph& graph,
                                                        steps::InputLayouts inputs,
                                                        steps::Orders result_orders,
                                                        bool is_body = false);

  std::shared_ptr<const steps::StepPlan> plan_body(const Graph& body, steps::InputLayouts inputs,
                                                   steps::Orders result_orders) const override {
    return compile(body, inputs, std::move(result_orders), true);
  }

  const Kernels& kernels() const { return kernels_; }

 private:
  Planner(const Graph& graph, steps::InputLayouts inputs, steps::Orders result_orders);

  void plan_node() override;
  steps::Run copy(const Operand& from, const Operand& to) override;

  const Kernels& kernels_;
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
