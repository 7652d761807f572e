// From nodes to the operations of an MPSGraph. For .mm files only.
#pragma once

#import <MetalPerformanceShadersGraph/MetalPerformanceShadersGraph.h>

#include "backends/mps/foundation.h"
#include "ops/conv.h"
#include "ops/function.h"
#include "ops/pool.h"

namespace gpuops::mps {

using GraphTensors = std::vector<MPSGraphTensor*>;

// Of a node that `runs_in_graph`.
MPSGraphTensor* translate(MPSGraph* graph, const Graph& source, const Node& node,
                          const GraphTensors& inputs);

// `dtype` is that of the last input.
MPSGraphTensor* elementwise(MPSGraph* graph, Function function, DType dtype,
                            const GraphTensors& inputs);
MPSGraphTensor* convolution(MPSGraph* graph, const ops::Conv& op, const GraphTensors& inputs);
MPSGraphTensor* max_pool(MPSGraph* graph, const ops::MaxPool& op, MPSGraphTensor* x,
                         const Dims& x_shape);

MPSGraphTensor* constant(MPSGraph* graph, double value, DType dtype);
MPSGraphTensor* reshape(MPSGraph* graph, MPSGraphTensor* x, const Dims& shape);
MPSGraphTensor* broadcast(MPSGraph* graph, MPSGraphTensor* x, const Dims& shape);
MPSGraphTensor* transpose(MPSGraph* graph, MPSGraphTensor* x, const Dims& axes);

}  // namespace gpuops::mps
