// MPSNDArray, and the gather kernel with its gradient. Their dimension 0 is the fastest.
#include "metal.h"

using namespace test_double;

@interface MPSNDArrayDescriptor () {
 @public
  Shape _shape;  // Slowest first.
}
@end

@implementation MPSNDArrayDescriptor
+ (instancetype)descriptorWithDataType:(MPSDataType)type shape:(MPSShape*)shape {
  MPSNDArrayDescriptor* descriptor = [self new];
  descriptor.dataType = type;
  descriptor->_shape = integers_of(shape);
  check(volume(descriptor->_shape) < 1L << 31, "an array must have fewer than 2^31 elements");
  return descriptor;
}
@end

@interface MPSNDArray () {
 @public
  Array _array;
}
@end

@implementation MPSNDArray
- (instancetype)initWithDevice:(id<MTLDevice>)device descriptor:(MPSNDArrayDescriptor*)descriptor {
  _dataType = descriptor.dataType;
  _array = Array(descriptor->_shape, _dataType == MPSDataTypeFloat32 ? NAN : -1);
  return self;
}
- (void)importDataWithCommandBuffer:(id<MTLCommandBuffer>)commands
                         fromBuffer:(id<MTLBuffer>)buffer
                     sourceDataType:(MPSDataType)type
                             offset:(NSUInteger)offset
                         rowStrides:(NSInteger*)strides {
  check(type == _dataType && !strides, "only a packed copy of the same type is modelled");
  check_fits(buffer, offset, _array.shape, type);
  [root_for_encoding(commands) add:[=] { _array = load(buffer, offset, _array.shape, type); }];
}
- (void)exportDataWithCommandBuffer:(id<MTLCommandBuffer>)commands
                           toBuffer:(id<MTLBuffer>)buffer
                destinationDataType:(MPSDataType)type
                             offset:(NSUInteger)offset
                         rowStrides:(NSInteger*)strides {
  check(type == _dataType && !strides, "only a packed copy of the same type is modelled");
  check_fits(buffer, offset, _array.shape, type);
  [root_for_encoding(commands) add:[=] { store(_array, buffer, offset, type); }];
}
@end

@implementation MPSState
@end
@implementation MPSNDArrayGradientState
@end

@interface MPSNDArrayGatherGradientState ()
@property(nonatomic) size_t axis;  // Counted from the slowest.
@property(nonatomic) BOOL isRecorded;
@end

@implementation MPSNDArrayGatherGradientState
@end

@implementation MPSKernel
- (instancetype)initWithDevice:(id<MTLDevice>)device {
  check(device != nil, "a kernel needs a device");
  return self;
}
@end
@implementation MPSNDArrayMultiaryBase
@end
@implementation MPSNDArrayMultiaryKernel
@end
@implementation MPSNDArrayBinaryKernel
@end
@implementation MPSNDArrayMultiaryGradientKernel
@end
@implementation MPSNDArrayBinaryPrimaryGradientKernel
@end

static void check_gather(MPSNDArray* source, MPSNDArray* indices, MPSNDArray* result, size_t axis) {
  check(indices->_array.shape.size() == 1 && indices.dataType == MPSDataTypeInt32,
        "the secondary array must be a vector of indices");
  Shape shape = source->_array.shape;
  check(axis < shape.size(), "the axis must be one of the source's");
  shape[axis] = indices->_array.shape[0];
  check(result->_array.shape == shape && result.dataType == source.dataType,
        "a gather's result must be like its source, with one slice for each index");
}

@implementation MPSNDArrayGather
- (MPSState*)resultStateForSourceArrays:(NSArray<MPSNDArray*>*)sources
                           sourceStates:(NSArray<MPSState*>*)states
                       destinationArray:(MPSNDArray*)result {
  check(sources.count == 2, "a gather has two sources");
  MPSNDArrayGatherGradientState* state = [MPSNDArrayGatherGradientState new];
  state.axis = sources[0]->_array.shape.size() - 1 - self.axis;
  check_gather(sources[0], sources[1], result, state.axis);
  return state;
}
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
           primarySourceArray:(MPSNDArray*)source
         secondarySourceArray:(MPSNDArray*)indices
                  resultState:(MPSNDArrayGatherGradientState*)state
             destinationArray:(MPSNDArray*)result {
  check_gather(source, indices, result, state.axis);
  state.isRecorded = YES;
  [root_for_encoding(commands)
      add:[=] { result->_array = gather(source->_array, indices->_array, state.axis); }];
}
@end

@implementation MPSNDArrayGatherGradient
- (void)encodeToCommandBuffer:(id<MTLCommandBuffer>)commands
           primarySourceArray:(MPSNDArray*)source
         secondarySourceArray:(MPSNDArray*)indices
               sourceGradient:(MPSNDArray*)gradient
                gradientState:(MPSNDArrayGatherGradientState*)state
             destinationArray:(MPSNDArray*)result {
  check(state.isRecorded, "the state must come from a forward gather");
  check_gather(source, indices, gradient, state.axis);
  check_gather(result, indices, gradient, state.axis);
  count("gather gradients");
  // Apple does not say whether the destination is cleared, so this adds to what is there.
  [root_for_encoding(commands) add:[=] {
    Array& total = result->_array;
    const Array sums = scatter_add(gradient->_array, indices->_array, state.axis, total.shape);
    std::ranges::transform(total.values, sums.values, total.values.begin(),
                           [](double old, double sum) { return float(old + sum); });
  }];
}
@end
