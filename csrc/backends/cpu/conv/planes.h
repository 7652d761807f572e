// A depthwise layer between row-major images goes plane by plane, with vectors along the width.
// That spares the ways to channels-last and back, which take longer than its arithmetic.
#pragma once

#include "backends/cpu/conv/choice.h"
#include "backends/cpu/planner.h"

namespace gpuops::cpu {

bool suits_planes(const ConvProblem& problem);
void plan_planes(Planner& planner, const ConvProblem& problem, std::string_view how);

}  // namespace gpuops::cpu
