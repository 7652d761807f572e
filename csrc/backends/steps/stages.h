// Runs a graph on a device other than the CPU, though parts of it belong to the CPU: the checks on
// lengths and labels, and arithmetic on Python numbers and other small arrays that live there.
//
// The graph is cut into stages, which alternate. Most often there is at most one on each side, and
// nothing waits. Only a check on values that live on the device has to wait for them.
#pragma once

#include "backends/steps/planner.h"
#include "passes/lower.h"

namespace gpuops::steps {

// Gets a lowered graph with no HostOp. An input is on the CPU only if its op `reads_on_host`.
using CompileStage = std::function<std::shared_ptr<const Plan>(const Graph&, InputLayouts, Orders)>;

// All that `Backend::compile` has to do.
std::shared_ptr<const Plan> compile_in_stages(Backend& device, const Graph& graph,
                                              InputLayouts inputs, const passes::Target& target,
                                              const CompileStage& compile_stage);

}  // namespace gpuops::steps
