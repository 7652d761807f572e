// Each of these adds the steps for one kind of node to a plan. planner.cpp says which.
#pragma once

#include "backends/cpu/planner.h"

namespace gpuops::cpu {

void plan_conv(Planner& planner);
void plan_ctc(Planner& planner);
void plan_fused(Planner& planner);
void plan_gather(Planner& planner);
void plan_host_op(Planner& planner);
void plan_iota(Planner& planner);
void plan_matmul(Planner& planner);
void plan_max_pool(Planner& planner);
void plan_quantized_conv(Planner& planner);
void plan_recurrent(Planner& planner);
void plan_scatter(Planner& planner);

// Algorithm names, the default first.
using Names = std::vector<std::string>;
Names conv_algorithms(const Graph& graph, const Node& node);
Names recurrent_algorithms(const Graph& graph, const Node& node);

}  // namespace gpuops::cpu
