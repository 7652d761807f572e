// Each of these adds the steps for one kind of node to a plan. planner.cpp says which.
#pragma once

#include "backends/cpu/planner.h"

namespace gpuops::cpu {

void plan_bands(Planner& planner);
void plan_conv(Planner& planner);
void plan_ctc(Planner& planner);
void plan_fused(Planner& planner);
void plan_gather(Planner& planner);
void plan_host_op(Planner& planner);
void plan_iota(Planner& planner);
void plan_matmul(Planner& planner);
void plan_max_pool(Planner& planner);
void plan_moments(Planner& planner);
void plan_quantized_conv(Planner& planner);
void plan_recurrent(Planner& planner);
void plan_rows(Planner& planner);
void plan_scatter(Planner& planner);

// Those of a fused group's ops, for `explain`.
std::string names_of(const Graph& body);

// The kinds of node that `plan_rows` takes, and which of those it is the better way for.
bool may_work_on_rows(const Node& node);
bool suits_row_kernels(const Graph& graph, const Node& node);

// Algorithm names, the default first.
using Names = std::vector<std::string>;
Names conv_algorithms(const Graph& graph, const Node& node);
Names recurrent_algorithms(const Graph& graph, const Node& node);

}  // namespace gpuops::cpu
