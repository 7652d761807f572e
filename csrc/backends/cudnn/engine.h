// Convolution through cuDNN's graph API, whose kernels are called engines.
#pragma once

#include "backends/cudnn/planner.h"
#include "backends/cudnn/problem.h"

namespace gpuops::cudnn {

struct Engine : ConvKernel {
  int64_t number;  // cuDNN's.
};

// Of the engines that are deterministic, round no more than the type does, and keep an infinity to
// the outputs that see it, the one at `rank` in cuDNN's order of likely speed. Null if there are
// not that many.
std::shared_ptr<const Engine> find_engine(Device& device, const ConvProblem& problem, int rank = 0);

// Whether `test` holds of an engine. It is asked once for each engine and kind of problem,
// since it has to wait for the GPU.
bool passes_trial(Device& device, const ConvProblem& problem, const Engine& engine,
                  const std::function<bool()>& test);

// Runs a kernel on whole tensors, and returns the result on the CPU as a vector.
Tensor try_out(Device& device, const ConvProblem& problem, const ConvKernel& kernel,
               const Tensor& first, const Tensor& second, const Tensor& third = {});

// Adds the step that runs the kernel on the node's inputs.
void plan_kernel(Planner& planner, const ConvProblem& problem, const ConvKernel& kernel,
                 std::string_view reason);

}  // namespace gpuops::cudnn
