// cuDNN's own algorithms, and their names.
#pragma once

#include <vector>

#include "backends/cudnn/api.h"
#include "core/algorithm.h"

namespace gpuops::cudnn {

#if CUDNN_MAJOR < 9
using cudnnAlgorithm = cudnnAlgorithm_t;
#else
// cuDNN 9 dropped this type, but kept its five members and the calls that take them.
struct cudnnAlgorithm {
  union {
    cudnnConvolutionFwdAlgo_t convFwdAlgo;
    cudnnConvolutionBwdFilterAlgo_t convBwdFilterAlgo;
    cudnnConvolutionBwdDataAlgo_t convBwdDataAlgo;
    cudnnRNNAlgo_t RNNAlgo;
    cudnnCTCLossAlgo_t CTCLossAlgo;
  } algo;
};
#endif

using Algorithms = std::vector<Algorithm>;

// The kind says which member of the union is meant.
Algorithm describe(AlgorithmKind kind, cudnnAlgorithm algorithm);
// Nothing if the name is not that of one of cuDNN's algorithms.
std::optional<cudnnAlgorithm> find_algorithm(AlgorithmKind kind, std::string_view name);

// One that is not in the union.
inline Algorithm own_algorithm(AlgorithmKind kind, std::string name) {
  return {kind, std::move(name), "cudnn"};
}

}  // namespace gpuops::cudnn
