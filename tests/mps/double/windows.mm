// Convolution and pooling. X is the width, which is the last axis.
#include "graph.h"

@implementation MPSGraphConvolution2DOpDescriptor
@end
@implementation MPSGraphConvolution3DOpDescriptor
@end

@implementation MPSGraphPooling2DOpDescriptor
+ (instancetype)descriptorWithKernelWidth:(NSUInteger)width
                             kernelHeight:(NSUInteger)height
                                strideInX:(NSUInteger)strideInX
                                strideInY:(NSUInteger)strideInY
                             paddingStyle:(MPSGraphPaddingStyle)style
                               dataLayout:(MPSGraphTensorNamedDataLayout)layout {
  MPSGraphPooling2DOpDescriptor* descriptor = [self new];
  descriptor.kernelWidth = width;
  descriptor.kernelHeight = height;
  descriptor.strideInX = strideInX;
  descriptor.strideInY = strideInY;
  descriptor.dilationRateInX = descriptor.dilationRateInY = 1;
  descriptor.paddingStyle = style;
  descriptor.dataLayout = layout;
  return descriptor;
}
@end

using namespace test_double;

namespace {

template <class Descriptor>
Window plane_of(Descriptor* descriptor) {
  check(descriptor.paddingStyle == MPSGraphPaddingStyleExplicit, "padding must be explicit");
  return {{},
          {long(descriptor.strideInY), long(descriptor.strideInX)},
          {long(descriptor.dilationRateInY), long(descriptor.dilationRateInX)},
          {long(descriptor.paddingTop), long(descriptor.paddingLeft)},
          {long(descriptor.paddingBottom), long(descriptor.paddingRight)}};
}

// `first` and `second` are in the order of the selector: an incoming gradient comes first.
MPSGraphTensor* convolution(Unknown unknown, MPSGraphTensor* first, MPSGraphTensor* second,
                            MPSShape* unknown_shape, Window window, long groups) {
  check_float32({first, second});
  const Shape x = unknown == Unknown::Source    ? integers_of(unknown_shape)
                  : unknown == Unknown::Weights ? second->_sizes
                                                : first->_sizes;
  const Shape w = unknown == Unknown::Weights ? integers_of(unknown_shape) : second->_sizes;
  check(w.size() == window.stride.size() + 2, "the weights must have the descriptor's rank");
  window.kernel.assign(w.begin() + 2, w.end());
  const Shape y = window.output_shape(x, w[0]);
  check(groups > 0 && w[0] % groups == 0 && x[1] == w[1] * groups, "channels must fit the groups");
  check(unknown == Unknown::Result || first->_sizes == y, "the gradient must be like the result");
  check(std::max(std::ranges::max(x), std::ranges::max(y)) <= 65535 &&
            std::ranges::max(window.kernel) < 256,
        "a convolution of this size is silently wrong");

  const Shape shape = unknown == Unknown::Source ? x : unknown == Unknown::Weights ? w : y;
  return make_tensor(first.dataType, shape, {first, second}, [=](const Arguments& in) {
    const Array zeros(shape);
    if (unknown == Unknown::Result) {
      return convolve(unknown, *in[0], *in[1], zeros, window, groups);
    }
    return unknown == Unknown::Source ? convolve(unknown, zeros, *in[1], *in[0], window, groups)
                                      : convolve(unknown, *in[1], zeros, *in[0], window, groups);
  });
}

MPSGraphTensor* convolution(Unknown unknown, MPSGraphTensor* first, MPSGraphTensor* second,
                            MPSShape* unknown_shape,
                            MPSGraphConvolution2DOpDescriptor* descriptor) {
  check(descriptor.dataLayout == MPSGraphTensorNamedDataLayoutNCHW &&
            descriptor.weightsLayout == MPSGraphTensorNamedDataLayoutOIHW,
        "only NCHW and OIHW are modelled");
  return convolution(unknown, first, second, unknown_shape, plane_of(descriptor),
                     descriptor.groups);
}

MPSGraphTensor* convolution(Unknown unknown, MPSGraphTensor* first, MPSGraphTensor* second,
                            MPSShape* unknown_shape,
                            MPSGraphConvolution3DOpDescriptor* descriptor) {
  check(descriptor.dataLayout == MPSGraphTensorNamedDataLayoutNCDHW &&
            descriptor.weightsLayout == MPSGraphTensorNamedDataLayoutOIDHW,
        "only NCDHW and OIDHW are modelled");
  Window window = plane_of(descriptor);
  window.stride.insert(window.stride.begin(), descriptor.strideInZ);
  window.dilation.insert(window.dilation.begin(), descriptor.dilationRateInZ);
  window.before.insert(window.before.begin(), descriptor.paddingFront);
  window.after.insert(window.after.begin(), descriptor.paddingBack);
  return convolution(unknown, first, second, unknown_shape, window, descriptor.groups);
}

}  // namespace

// clang-format off
#define CONVOLUTIONS(prefix, Descriptor)                                                        \
  -(MPSGraphTensor*)prefix##WithSourceTensor:(MPSGraphTensor*)x weightsTensor:(MPSGraphTensor*)w \
      descriptor:(Descriptor*)descriptor name:(NSString*)name {                                 \
    return convolution(Unknown::Result, x, w, nil, descriptor);                                 \
  }                                                                                             \
  -(MPSGraphTensor*)prefix##DataGradientWithIncomingGradientTensor:(MPSGraphTensor*)y           \
      weightsTensor:(MPSGraphTensor*)w outputShape:(MPSShape*)shape                             \
      forwardConvolutionDescriptor:(Descriptor*)descriptor name:(NSString*)name {               \
    return convolution(Unknown::Source, y, w, shape, descriptor);                               \
  }                                                                                             \
  -(MPSGraphTensor*)prefix##WeightsGradientWithIncomingGradientTensor:(MPSGraphTensor*)y        \
      sourceTensor:(MPSGraphTensor*)x outputShape:(MPSShape*)shape                              \
      forwardConvolutionDescriptor:(Descriptor*)descriptor name:(NSString*)name {               \
    return convolution(Unknown::Weights, y, x, shape, descriptor);                              \
  }

@implementation MPSGraph (Windows)
CONVOLUTIONS(convolution2D, MPSGraphConvolution2DOpDescriptor)
CONVOLUTIONS(convolution3D, MPSGraphConvolution3DOpDescriptor)
// clang-format on

- (MPSGraphTensor*)maxPooling2DWithSourceTensor:(MPSGraphTensor*)source
                                     descriptor:(MPSGraphPooling2DOpDescriptor*)descriptor
                                           name:(NSString*)name {
  check_float32({source});
  check(descriptor.dataLayout == MPSGraphTensorNamedDataLayoutNCHW, "only NCHW is modelled");
  Window window = plane_of(descriptor);
  window.kernel = {long(descriptor.kernelHeight), long(descriptor.kernelWidth)};
  return make_tensor(source.dataType, window.output_shape(source->_sizes, source->_sizes.at(1)),
                     {source}, [=](const Arguments& in) { return max_pool(*in[0], window); });
}
@end
