// A pointwise layer between row-major images is a matrix product for each of them. That spares the
// ways to channels-last and back, which for a thin layer can take longer than its arithmetic.
#pragma once

#include "backends/cpu/conv/choice.h"
#include "backends/cpu/planner.h"

namespace gpuops::cpu {

bool suits_products(const ConvProblem& problem);
void plan_products(Planner& planner, const ConvProblem& problem, std::string_view how);

}  // namespace gpuops::cpu
