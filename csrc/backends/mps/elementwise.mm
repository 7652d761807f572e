#include "backends/mps/translation.h"

namespace gpuops::mps {
namespace {

MPSGraphTensor* select(MPSGraph* graph, MPSGraphTensor* condition, MPSGraphTensor* a,
                       MPSGraphTensor* b) {
  return [graph selectWithPredicateTensor:condition
                      truePredicateTensor:a
                     falsePredicateTensor:b
                                     name:nil];
}

// MPSGraph's own ReLU turns NaN into 0.
MPSGraphTensor* relu_grad(MPSGraph* graph, MPSGraphTensor* x, MPSGraphTensor* dy) {
  MPSGraphTensor* zero = constant(graph, 0, DType::Float32);
  return select(graph, [graph lessThanOrEqualToWithPrimaryTensor:x secondaryTensor:zero name:nil],
                zero, dy);
}

}  // namespace

MPSGraphTensor* elementwise(MPSGraph* graph, Function function, DType dtype,
                            const GraphTensors& inputs) {
  MPSGraphTensor* a = inputs.front();
  MPSGraphTensor* b = inputs.back();
  switch (function) {
    case Function::Negative:
      return [graph negativeWithTensor:a name:nil];
    case Function::Abs:
      return [graph absoluteWithTensor:a name:nil];
    case Function::Round:
      return [graph rintWithTensor:a name:nil];
    case Function::Exp:
      return [graph exponentWithTensor:a name:nil];
    case Function::Log:
      return [graph logarithmWithTensor:a name:nil];
    case Function::Sqrt:
      return [graph squareRootWithTensor:a name:nil];
    case Function::Sigmoid:
      return [graph sigmoidWithTensor:a name:nil];
    case Function::Tanh:
      return [graph tanhWithTensor:a name:nil];
    case Function::Erf:
      return [graph erfWithTensor:a name:nil];
    case Function::Relu:
    case Function::ReluGrad:
      return relu_grad(graph, a, b);
    case Function::Add:
      return [graph additionWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Subtract:
      return [graph subtractionWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Multiply:
      return [graph multiplicationWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Divide:
      return [graph divisionWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Maximum:
      return dtype == DType::Bool
                 ? [graph logicalORWithPrimaryTensor:a secondaryTensor:b name:nil]
                 : [graph maximumWithNaNPropagationWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Minimum:
      return dtype == DType::Bool
                 ? [graph logicalANDWithPrimaryTensor:a secondaryTensor:b name:nil]
                 : [graph minimumWithNaNPropagationWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Arctan2:
      return [graph atan2WithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Equal:
      return [graph equalWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::NotEqual:
      return [graph notEqualWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Less:
      return [graph lessThanWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::LessEqual:
      return [graph lessThanOrEqualToWithPrimaryTensor:a secondaryTensor:b name:nil];
    case Function::Where:
      return select(graph, a, inputs[1], b);
    case Function::Hash:
    case Function::Power:
    case Function::Clip:
    case Function::Outside:
      break;
  }
  throw std::logic_error("a function for a shader was routed to MPSGraph");
}

}  // namespace gpuops::mps
