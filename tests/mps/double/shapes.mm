// MPSGraph's operations that move elements.
#include <numeric>

#include "graph.h"

using namespace test_double;

@implementation MPSGraph (Shapes)
- (MPSGraphTensor*)reshapeTensor:(MPSGraphTensor*)x
                       withShape:(MPSShape*)numbers
                            name:(NSString*)name {
  const Shape shape = integers_of(numbers);
  check(volume(shape) == volume(x->_sizes), "a reshape must keep the number of elements");
  return make_tensor(x.dataType, shape, {x}, [=](const Arguments& in) {
    Array y = *in[0];
    y.shape = shape;
    return y;
  });
}

- (MPSGraphTensor*)broadcastTensor:(MPSGraphTensor*)x
                           toShape:(MPSShape*)numbers
                              name:(NSString*)name {
  const Shape shape = integers_of(numbers);
  check(broadcast_shapes(x->_sizes, shape) == shape, "a broadcast must not shrink");
  return make_tensor(x.dataType, shape, {x},
                     [=](const Arguments& in) { return broadcast(*in[0], shape); });
}

- (MPSGraphTensor*)transposeTensor:(MPSGraphTensor*)x
                       permutation:(NSArray<NSNumber*>*)numbers
                              name:(NSString*)name {
  const Shape axes = integers_of(numbers);
  Shape shape(x->_sizes.size());
  std::iota(shape.begin(), shape.end(), 0);
  check(std::ranges::is_permutation(axes, shape), "a permutation must name each axis once");
  std::ranges::transform(axes, shape.begin(), [&](long axis) { return x->_sizes[axis]; });
  return make_tensor(x.dataType, shape, {x},
                     [=](const Arguments& in) { return transpose(*in[0], axes); });
}

- (MPSGraphTensor*)sliceTensor:(MPSGraphTensor*)x
                        starts:(NSArray<NSNumber*>*)first
                          ends:(NSArray<NSNumber*>*)last
                       strides:(NSArray<NSNumber*>*)strides
                          name:(NSString*)name {
  const Shape starts = integers_of(first);
  const Shape ends = integers_of(last);
  const Shape steps = integers_of(strides);
  Shape shape;
  for (long size : x->_sizes) {
    const size_t axis = shape.size();
    check(starts.at(axis) >= 0 && ends.at(axis) <= size && steps.at(axis) > 0,
          "only a forward slice inside its tensor is modelled");
    shape.push_back((ends[axis] - starts[axis] + steps[axis] - 1) / steps[axis]);
  }
  return make_tensor(x.dataType, shape, {x},
                     [=](const Arguments& in) { return slice(*in[0], starts, steps, shape); });
}

- (MPSGraphTensor*)concatTensors:(NSArray<MPSGraphTensor*>*)tensors
                       dimension:(NSInteger)axis
                            name:(NSString*)name {
  std::vector<MPSGraphTensor*> parts;
  Shape shape = tensors[0]->_sizes;
  long length = 0;
  for (NSUInteger index = 0; index < tensors.count; ++index) {
    MPSGraphTensor* part = parts.emplace_back(tensors[index]);
    length += shape.at(axis) = part->_sizes.at(axis);
    check(part->_sizes == shape && part.dataType == parts[0].dataType,
          "the parts of a concatenation must be alike but for one axis");
  }
  shape[axis] = length;
  return make_tensor(parts[0].dataType, shape, parts,
                     [=](const Arguments& in) { return concatenate(in, axis, shape); });
}
@end
