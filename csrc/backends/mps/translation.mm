#include "backends/mps/translation.h"

#include "backends/mps/routing.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace gpuops::mps {
namespace {

// By way of float32, as on the CPU.
MPSGraphTensor* cast(MPSGraph* graph, MPSGraphTensor* x, DType from, DType to) {
  constexpr DType kWide = DType::Float32;
  x = from == kWide ? x : [graph castTensor:x toType:mps_type(kWide) name:nil];
  if (to == DType::Bool) {
    return elementwise(graph, Function::NotEqual, kWide, {x, constant(graph, 0, kWide)});
  }
  return to == kWide ? x : [graph castTensor:x toType:mps_type(to) name:nil];
}

MPSGraphTensor* reduce(MPSGraph* graph, Reduction reduction, MPSGraphTensor* x, const Dims& from,
                       const Dims& to) {
  const MergedReduction merged(from, to);
  NSArray<NSNumber*>* axes = numbers(merged.axes);
  x = reshape(graph, x, merged.shape);
  return reshape(graph,
                 reduction == Reduction::Sum ? [graph reductionSumWithTensor:x axes:axes name:nil]
                                             : [graph reductionMaximumPropagateNaNWithTensor:x
                                                                                        axes:axes
                                                                                        name:nil],
                 to);
}

// With at most one batch axis.
MPSGraphTensor* matmul(MPSGraph* graph, MPSGraphTensor* a, MPSGraphTensor* b, int64_t depth,
                       const Dims& shape) {
  const int rank = shape.size();
  const Dims batch = rank == 2 ? Dims{} : Dims{shape.first(rank - 2).product()};
  a = reshape(graph, a, join(batch, {shape[rank - 2], depth}));
  b = reshape(graph, b, join(batch, {depth, shape.back()}));
  return reshape(graph, [graph matrixMultiplicationWithPrimaryTensor:a secondaryTensor:b name:nil],
                 shape);
}

MPSGraphTensor* slice(MPSGraph* graph, MPSGraphTensor* x, const ops::Region& region) {
  Dims ends;
  for (int axis = 0; axis < region.shape.size(); ++axis) {
    ends.push_back(region.start[axis] + (region.shape[axis] - 1) * region.step[axis] + 1);
  }
  return [graph sliceTensor:x
                     starts:numbers(region.start)
                       ends:numbers(ends)
                    strides:numbers(region.step)
                       name:nil];
}

MPSGraphTensor* concatenate(MPSGraph* graph, const GraphTensors& parts, int axis) {
  NSMutableArray<MPSGraphTensor*>* array = [NSMutableArray new];
  for (MPSGraphTensor* part : parts) {
    [array addObject:part];
  }
  return [graph concatTensors:array dimension:axis name:nil];
}

// MPSGraph's own padding takes only a fill that is known beforehand.
MPSGraphTensor* pad(MPSGraph* graph, MPSGraphTensor* x, MPSGraphTensor* fill,
                    const ops::Region& region, const Dims& padded) {
  Dims shape = region.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    GraphTensors parts{x};
    if (const int64_t before = region.start[axis]) {
      parts.insert(parts.begin(), broadcast(graph, fill, shape.with(axis, before)));
    }
    if (const int64_t after = padded[axis] - region.start[axis] - shape[axis]) {
      parts.push_back(broadcast(graph, fill, shape.with(axis, after)));
    }
    x = parts.size() > 1 ? concatenate(graph, parts, axis) : x;
    shape[axis] = padded[axis];
  }
  return x;
}

// The nodes that only make or move elements.
MPSGraphTensor* rearrange(MPSGraph* graph, const Node& node, const GraphTensors& inputs,
                          const TensorType& result) {
  if (const auto* op = node.as<ops::Fill>()) {
    return constant(graph, std::visit([](auto value) { return double(value); }, op->value),
                    result.dtype);
  }
  if (const auto* op = node.as<ops::Transpose>()) {
    return transpose(graph, inputs[0], op->axes);
  }
  if (const auto* op = node.as<ops::Slice>()) {
    return slice(graph, inputs[0], op->region);
  }
  if (const auto* op = node.as<ops::Embed>()) {
    return pad(graph, inputs[0], inputs[1], op->region, result.shape);
  }
  if (const auto* op = node.as<ops::Concatenate>()) {
    return concatenate(graph, inputs, op->axis);
  }
  return node.as<ops::Broadcast>() ? broadcast(graph, inputs[0], result.shape)
                                   : reshape(graph, inputs[0], result.shape);
}

}  // namespace

MPSGraphTensor* translate(MPSGraph* graph, const Graph& source, const Node& node,
                          const GraphTensors& inputs) {
  const std::vector<TensorType> types = source.types_of(node.inputs);
  const TensorType& result = source.types[node.outputs[0]];
  if (const auto* op = node.as<ops::Elementwise>()) {
    return elementwise(graph, op->function, types.back().dtype, inputs);
  }
  if (node.as<ops::Cast>()) {
    return cast(graph, inputs[0], types[0].dtype, result.dtype);
  }
  if (const auto* op = node.as<ops::Reduce>()) {
    return reduce(graph, op->reduction, inputs[0], types[0].shape, result.shape);
  }
  if (node.as<ops::Matmul>()) {
    return matmul(graph, inputs[0], inputs[1], types[0].shape.back(), result.shape);
  }
  if (const auto* op = node.as<ops::Conv>()) {
    return convolution(graph, *op, inputs);
  }
  if (const auto* op = node.as<ops::MaxPool>()) {
    return max_pool(graph, *op, inputs[0], types[0].shape);
  }
  if (const auto* op = node.as<ops::Scatter>()) {
    return [graph scatterWithUpdatesTensor:inputs[0]
                             indicesTensor:inputs[1]
                                     shape:mps_shape(result.shape)
                                      axis:op->axis
                                      mode:MPSGraphScatterModeAdd
                                      name:nil];
  }
  return rearrange(graph, node, inputs, result);
}

MPSGraphTensor* constant(MPSGraph* graph, double value, DType dtype) {
  return [graph constantWithScalar:value shape:mps_shape({}) dataType:mps_type(dtype)];
}

MPSGraphTensor* reshape(MPSGraph* graph, MPSGraphTensor* x, const Dims& shape) {
  return [graph reshapeTensor:x withShape:mps_shape(shape) name:nil];
}

MPSGraphTensor* broadcast(MPSGraph* graph, MPSGraphTensor* x, const Dims& shape) {
  return [graph broadcastTensor:x toShape:mps_shape(shape) name:nil];
}

MPSGraphTensor* transpose(MPSGraph* graph, MPSGraphTensor* x, const Dims& axes) {
  return axes == Dims::range(axes.size())
             ? x
             : [graph transposeTensor:x permutation:numbers(axes) name:nil];
}

}  // namespace gpuops::mps
