// What the planner, which is plain C++, asks of Metal and MPS.
#pragma once

#include "backends/kernels/kernel.h"

namespace gpuops::mps {

class Queue;

// Compiles a graph whose nodes all run in MPSGraph. Each operand is aligned, and dense apart from
// any axes along which an input is broadcast.
steps::Run compile_executable(Backend& device, Queue& queue, const Graph& graph,
                              const std::vector<steps::Operand>& inputs,
                              const std::vector<steps::Operand>& outputs);

steps::Run compile_shader(Queue& queue, const kernels::Launch& launch);

// The gradient of a gather along the middle of three axes. All operands are row-major.
struct GatherGradientOperands {
  steps::Operand zeros;  // Like the result.
  steps::Operand indices;
  steps::Operand gradient;
  steps::Operand result;
};
steps::Run make_gather_gradient(Queue& queue, const GatherGradientOperands& operands);

// A layout without the axes along which it is broadcast, which are left with size 1.
inline Layout without_repeats(Layout layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    layout.shape[axis] = layout.strides[axis] == 0 ? 1 : layout.shape[axis];
  }
  return layout;
}

}  // namespace gpuops::mps
