// Convolution and pooling in MPSGraph, whose X is the last axis, Y the one before, and Z the third
// from the end. It has nothing one-dimensional, so a signal becomes an image of one row.
#include <limits>

#include "backends/mps/translation.h"

namespace gpuops::mps {
namespace {

Dims with_rows(const Dims& shape) {
  return shape.size() == 3 ? Dims{shape[0], shape[1], 1, shape[2]} : shape;
}

ops::Window with_rows(const ops::Window& window) {
  if (window.rank() > 1) {
    return window;
  }
  return {join({1}, window.kernel), join({1}, window.stride), join({1}, window.dilation),
          join({0}, window.before), join({0}, window.after)};
}

// All three kinds of descriptor have these properties.
template <class Descriptor>
void describe_plane(Descriptor* descriptor, const ops::Window& window) {
  const int x = window.rank() - 1;
  const int y = window.rank() - 2;
  descriptor.strideInX = window.stride[x];
  descriptor.strideInY = window.stride[y];
  descriptor.dilationRateInX = window.dilation[x];
  descriptor.dilationRateInY = window.dilation[y];
  descriptor.paddingStyle = MPSGraphPaddingStyleExplicit;
  descriptor.paddingLeft = window.before[x];
  descriptor.paddingRight = window.after[x];
  descriptor.paddingTop = window.before[y];
  descriptor.paddingBottom = window.after[y];
}

// The direction's own array is nil.
struct Operands {
  MPSGraphTensor* x;
  MPSGraphTensor* w;
  MPSGraphTensor* y;
};

MPSGraphTensor* convolve_2d(MPSGraph* graph, const ops::Conv& op, const Operands& known) {
  MPSGraphConvolution2DOpDescriptor* descriptor = [MPSGraphConvolution2DOpDescriptor new];
  describe_plane(descriptor, with_rows(op.window));
  descriptor.groups = op.groups;
  descriptor.dataLayout = MPSGraphTensorNamedDataLayoutNCHW;
  descriptor.weightsLayout = MPSGraphTensorNamedDataLayoutOIHW;
  if (!known.x) {
    return [graph convolution2DDataGradientWithIncomingGradientTensor:known.y
                                                        weightsTensor:known.w
                                                          outputShape:numbers(with_rows(op.x_shape))
                                         forwardConvolutionDescriptor:descriptor
                                                                 name:nil];
  }
  if (!known.w) {
    MPSShape* shape = numbers(with_rows(op.w_shape));
    return [graph convolution2DWeightsGradientWithIncomingGradientTensor:known.y
                                                            sourceTensor:known.x
                                                             outputShape:shape
                                            forwardConvolutionDescriptor:descriptor
                                                                    name:nil];
  }
  return [graph convolution2DWithSourceTensor:known.x
                                weightsTensor:known.w
                                   descriptor:descriptor
                                         name:nil];
}

MPSGraphTensor* convolve_3d(MPSGraph* graph, const ops::Conv& op, const Operands& known) {
  MPSGraphConvolution3DOpDescriptor* descriptor = [MPSGraphConvolution3DOpDescriptor new];
  describe_plane(descriptor, op.window);
  descriptor.strideInZ = op.window.stride[0];
  descriptor.dilationRateInZ = op.window.dilation[0];
  descriptor.paddingFront = op.window.before[0];
  descriptor.paddingBack = op.window.after[0];
  descriptor.groups = op.groups;
  descriptor.dataLayout = MPSGraphTensorNamedDataLayoutNCDHW;
  descriptor.weightsLayout = MPSGraphTensorNamedDataLayoutOIDHW;
  if (!known.x) {
    return [graph convolution3DDataGradientWithIncomingGradientTensor:known.y
                                                        weightsTensor:known.w
                                                          outputShape:numbers(op.x_shape)
                                         forwardConvolutionDescriptor:descriptor
                                                                 name:nil];
  }
  if (!known.w) {
    return [graph convolution3DWeightsGradientWithIncomingGradientTensor:known.y
                                                            sourceTensor:known.x
                                                             outputShape:numbers(op.w_shape)
                                            forwardConvolutionDescriptor:descriptor
                                                                    name:nil];
  }
  return [graph convolution3DWithSourceTensor:known.x
                                weightsTensor:known.w
                                   descriptor:descriptor
                                         name:nil];
}

}  // namespace

MPSGraphTensor* convolution(MPSGraph* graph, const ops::Conv& op, const GraphTensors& inputs) {
  const auto input = [&](size_t index, const Dims& shape) {
    return reshape(graph, inputs[index], with_rows(shape));
  };
  Operands known{};
  Dims shape;
  if (op.direction == AlgorithmKind::ConvForward) {
    known = {input(0, op.x_shape), input(1, op.w_shape), nil};
    shape = op.y_shape();
  } else if (op.direction == AlgorithmKind::ConvBackwardData) {
    known = {nil, input(1, op.w_shape), input(0, op.y_shape())};
    shape = op.x_shape;
  } else {
    known = {input(0, op.x_shape), nil, input(1, op.y_shape())};
    shape = op.w_shape;
  }
  const auto convolve = op.window.rank() == 3 ? convolve_3d : convolve_2d;
  MPSGraphTensor* result = reshape(graph, convolve(graph, op, known), shape);
  if (inputs.size() == 2) {
    return result;
  }
  MPSGraphTensor* bias = reshape(graph, inputs[2], ops::along_axis(shape.size(), 1, shape[1]));
  return elementwise(graph, Function::Add, DType::Float32, {result, bias});
}

MPSGraphTensor* max_pool(MPSGraph* graph, const ops::MaxPool& op, MPSGraphTensor* x,
                         const Dims& x_shape) {
  const ops::Window window = with_rows(op.window);
  MPSGraphPooling2DOpDescriptor* descriptor =
      [MPSGraphPooling2DOpDescriptor descriptorWithKernelWidth:window.kernel[1]
                                                  kernelHeight:window.kernel[0]
                                                     strideInX:window.stride[1]
                                                     strideInY:window.stride[0]
                                                  paddingStyle:MPSGraphPaddingStyleExplicit
                                                    dataLayout:MPSGraphTensorNamedDataLayoutNCHW];
  describe_plane(descriptor, window);
  const auto pool = [&](MPSGraphTensor* image) {
    return [graph maxPooling2DWithSourceTensor:image descriptor:descriptor name:nil];
  };
  const auto number = [&](double value) { return constant(graph, value, DType::Float32); };

  // The pooling is not promised to keep NaN, so the places that hold one are pooled as well.
  x = reshape(graph, x, with_rows(x_shape));
  MPSGraphTensor* marks = [graph castTensor:[graph isNaNWithTensor:x name:nil]
                                     toType:MPSDataTypeFloat32
                                       name:nil];
  MPSGraphTensor* sees_nan =
      elementwise(graph, Function::Less, DType::Float32, {number(0), pool(marks)});
  MPSGraphTensor* y =
      elementwise(graph, Function::Where, DType::Float32,
                  {sees_nan, number(std::numeric_limits<double>::quiet_NaN()), pool(x)});
  return reshape(graph, y, op.window.output_shape(x_shape, x_shape[1]));
}

}  // namespace gpuops::mps
