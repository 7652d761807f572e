// Runs a loop's body, which is planned once.
#include "ops/scan.h"

#include <cstring>

#include "backends/cpu/nodes.h"
#include "ops/shape.h"

namespace gpuops::cpu {
namespace {

struct ScanKernel {
  void operator()(const Frame& frame) const {
    Tensors arguments;
    for (const Operand& input : first_inputs) {
      arguments.push_back(borrow(frame, input));
    }
    const auto store = [&](const Tensor& value, size_t output, int64_t row) {
      std::memcpy(frame.at(outputs[output]) + row * value.bytes(), value.data(), value.bytes());
    };
    for (int64_t count = 0; count < steps; ++count) {
      const int64_t step = reverse ? steps - 1 - count : count;
      for (size_t index = 0; index < row_bytes.size(); ++index) {
        arguments[carries + index].offset = step * row_bytes[index];
      }
      const Tensors results = body->run(arguments);
      std::copy_n(results.begin(), carries, arguments.begin());
      for (size_t index = carries; index < results.size(); ++index) {
        store(results[index], index, step);
      }
    }
    for (size_t index = 0; index < carries; ++index) {
      store(arguments[index], index, 0);
    }
  }

  size_t carries;
  bool reverse;
  int64_t steps;
  std::vector<Operand> first_inputs;  // With row 0 of each sequence.
  std::vector<int64_t> row_bytes;     // By sequence.
  std::vector<Operand> outputs;
  std::shared_ptr<const CpuPlan> body;
};

}  // namespace

void plan_scan(Planner& planner) {
  const ops::Scan& op = *planner.node().as<ops::Scan>();
  ScanKernel kernel{op.carries, op.reverse, planner.input(op.carries).shape[0]};
  for (size_t index = 0; index < op.body.inputs.size(); ++index) {
    Operand input = index < op.carries ? planner.row_major_input(index) : planner.input(index);
    if (index >= op.carries && index < op.carries + op.sequences) {
      kernel.row_bytes.push_back(input.strides[0] * size_of(input.dtype));
      input = input.viewed({{{input.dtype, input.shape.from(1)}, input.strides.from(1)}});
    }
    kernel.first_inputs.push_back(input);
  }
  Orders orders;
  for (size_t index = 0; index < op.body.outputs.size(); ++index) {
    orders.push_back(Dims::range(op.body.types[op.body.outputs[index]].rank()));
    kernel.outputs.push_back(planner.row_major_output(index));
  }
  const std::vector<Layout> layouts(kernel.first_inputs.begin(), kernel.first_inputs.end());
  kernel.body = compile(op.body, layouts, orders);
  planner.add_step(text(kernel.steps, " turns of ", kernel.body->steps.size(), " kernels"), kernel,
                   kernel.body->workspace_bytes());
}

}  // namespace gpuops::cpu
