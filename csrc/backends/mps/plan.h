#pragma once

#include "backends/steps/plan.h"

namespace gpuops::mps {

// Runs the steps with a buffer for each temporary, and no arena, because MPSGraph takes an array
// only from the start of a buffer. The pool hands a buffer on as soon as its last step is encoded.
std::shared_ptr<const Plan> with_separate_buffers(std::shared_ptr<const steps::StepPlan> plan);

}  // namespace gpuops::mps
