// How the kernels of floats take their weights, and give their weight gradient.
#pragma once

#include "backends/cpu/conv/choice.h"
#include "backends/cpu/planner.h"

namespace gpuops::cpu {

// With its taps evenly spaced.
inline Operand weights_input(Planner& planner, size_t index) {
  const Dims order = channels_last(planner.input(index).rank());
  return planner.input(index).is_dense(order) ? planner.dense_input(index, order)
                                              : planner.row_major_input(index);
}

// Where the next step is to write it. `finish_weight_gradient` follows that step.
inline Operand start_weight_gradient(Planner& planner, size_t index, const ConvProblem& problem) {
  const TensorType& type = planner.output_type(index);
  const Dims axes = Dims::range(type.rank());
  return planner.temporary(type, problem.is_swapped ? axes : join(axes.from(1), {0}));
}

inline void finish_weight_gradient(Planner& planner, size_t index, const Operand& dw) {
  if (dw.is_row_major()) {
    planner.set_output(index, dw);
  } else {
    planner.add_copy(dw, planner.row_major_output(index), "into the order of weights");
  }
}

}  // namespace gpuops::cpu
