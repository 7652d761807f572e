// Convolution through cuDNN's graph API, whose kernels are called engines.
#pragma once

#include "backends/cudnn/planner.h"
#include "backends/cudnn/problem.h"

namespace gpuops::cudnn {

struct Engine : ConvKernel {
  int64_t number;  // cuDNN's.
  bool uses_tensor_cores;
};

struct EngineWishes {
  int rank = 0;              // In cuDNN's order of likely speed.
  bool may_compile = false;  // That takes about a second for each shape.
  bool needs_tensor_cores = false;
};

// One that is deterministic, rounds no more than the type does, and keeps an infinity to the
// outputs that see it. Null if there is none.
std::shared_ptr<const Engine> find_engine(Device& device, const ConvProblem& problem,
                                          EngineWishes wishes = {});

// Whether `test` holds of an engine. It is asked once for each problem, since an engine is a family
// of kernels, and it waits for the GPU.
bool passes_trial(Device& device, const ConvProblem& problem, const Engine& engine,
                  const std::function<bool()>& test);

// Runs a kernel on whole tensors, and returns the result on the CPU as a vector.
Tensor try_out(Device& device, const ConvProblem& problem, const ConvKernel& kernel,
               const Tensor& first, const Tensor& second, const Tensor& third = {});

// Adds the step that runs the kernel on the node's inputs.
void plan_kernel(Planner& planner, const ConvProblem& problem, const ConvKernel& kernel,
                 std::string_view reason);

}  // namespace gpuops::cudnn
