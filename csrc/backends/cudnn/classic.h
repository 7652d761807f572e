// Convolution through cuDNN's classic calls, which take a member of the algorithm union.
#pragma once

#include "backends/cudnn/algorithm.h"
#include "backends/cudnn/problem.h"

namespace gpuops::cudnn {

// Those that cuDNN says can run the problem, the likely fastest first.
Algorithms classic_algorithms(Context& context, const ConvProblem& problem);
ConvKernel classic_kernel(Context& context, const ConvProblem& problem, cudnnAlgorithm algorithm);

}  // namespace gpuops::cudnn
