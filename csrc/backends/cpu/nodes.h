// Each of these adds the steps for one kind of node to a plan. backend.cpp says which.
#pragma once

#include "backends/cpu/planner.h"

namespace gpuops::cpu {

void plan_concatenate(Planner& planner);
void plan_conv(Planner& planner);
void plan_copy(Planner& planner);
void plan_ctc(Planner& planner);
void plan_embed(Planner& planner);
void plan_fill(Planner& planner);
void plan_fused(Planner& planner);
void plan_gather(Planner& planner);
void plan_host_op(Planner& planner);
void plan_iota(Planner& planner);
void plan_matmul(Planner& planner);
void plan_max_pool(Planner& planner);
void plan_quantized_conv(Planner& planner);
void plan_recurrent(Planner& planner);
void plan_scan(Planner& planner);
void plan_scatter(Planner& planner);
void plan_view(Planner& planner);

// Algorithm names, the default first.
using Names = std::vector<std::string>;
Names conv_algorithms(const Graph& graph, const Node& node);
Names recurrent_algorithms(const Graph& graph, const Node& node);

// Lowers, fuses and plans.
std::shared_ptr<const CpuPlan> compile(const Graph& graph, std::span<const Layout> inputs,
                                       Orders result_orders);

// A tensor that borrows an operand's memory for the length of a step.
Tensor borrow(const Frame& frame, const Operand& operand);

}  // namespace gpuops::cpu
