// Compiling and running a graph.
#include <map>
#include <set>

#include "graph.h"

using namespace test_double;

@implementation MPSGraphObject
@end

@implementation MPSGraphTensor
- (MPSShape*)shape {
  return numbers_of(_sizes);
}
@end

@implementation MPSGraphDevice
+ (instancetype)deviceWithMTLDevice:(id<MTLDevice>)device {
  return [self new];
}
@end

@implementation MPSGraphType
@end

@implementation MPSGraphShapedType
- (instancetype)initWithShape:(MPSShape*)shape dataType:(MPSDataType)type {
  self.shape = shape;
  self.dataType = type;
  return self;
}
@end

@implementation MPSGraphCompilationDescriptor
- (instancetype)init {
  self.optimizationLevel = MPSGraphOptimizationLevel1;
  return self;
}
@end

@implementation MPSGraphExecutableExecutionDescriptor
@end

@interface MPSGraphTensorData ()
@property(nonatomic) id<MTLBuffer> buffer;
@end

@implementation MPSGraphTensorData
- (instancetype)initWithMTLBuffer:(id<MTLBuffer>)buffer
                            shape:(MPSShape*)shape
                         dataType:(MPSDataType)type {
  check_fits(buffer, 0, integers_of(shape), type);
  _buffer = buffer;
  _shape = shape;
  _dataType = type;
  return self;
}
@end

namespace {

using Values = std::map<const void*, Array>;

const void* key_of(MPSGraphTensor* tensor) {
  return (__bridge const void*)tensor;
}

const Array& evaluate(MPSGraphTensor* tensor, Values& values) {
  if (const auto found = values.find(key_of(tensor)); found != values.end()) {
    return found->second;
  }
  check(bool(tensor->_compute), "every placeholder must be fed");
  Arguments arguments;
  for (MPSGraphTensor* argument : tensor->_arguments) {
    arguments.push_back(&evaluate(argument, values));
  }
  Array result = tensor->_compute(arguments);
  check(result.shape == tensor->_sizes, "a result must have the shape that was inferred");
  const MPSDataType type = tensor.dataType;
  for (double& value : result.values) {
    value = rounded(value, type);
  }
  return values[key_of(tensor)] = std::move(result);
}

template <class Typed>
bool matches(MPSGraphTensor* tensor, Typed* typed) {
  return integers_of(typed.shape) == tensor->_sizes && typed.dataType == tensor.dataType;
}

void check_data(NSArray<MPSGraphTensor*>* tensors, NSArray<MPSGraphTensorData*>* data) {
  check(tensors.count == data.count, "each feed and target needs its data");
  for (NSUInteger index = 0; index < data.count; ++index) {
    check(matches(tensors[index], data[index]), "data must have the shape and type of its tensor");
  }
}

void check_unshared(NSArray<MPSGraphTensorData*>* inputs, NSArray<MPSGraphTensorData*>* results) {
  std::set<const void*> buffers;
  for (NSUInteger index = 0; index < inputs.count; ++index) {
    buffers.insert((__bridge const void*)inputs[index].buffer);
  }
  for (NSUInteger index = 0; index < results.count; ++index) {
    check(buffers.insert((__bridge const void*)results[index].buffer).second,
          "a result needs a buffer of its own");
  }
}

}  // namespace

@interface MPSGraphExecutable ()
@property(nonatomic, readwrite) NSArray<MPSGraphTensor*>* feedTensors;
@property(nonatomic, readwrite) NSArray<MPSGraphTensor*>* targetTensors;
@end

@implementation MPSGraphExecutable
- (void)runOn:(NSArray<MPSGraphTensorData*>*)inputs into:(NSArray<MPSGraphTensorData*>*)results {
  Values values;
  for (NSUInteger index = 0; index < inputs.count; ++index) {
    MPSGraphTensor* feed = self.feedTensors[index];
    values[key_of(feed)] = load(inputs[index].buffer, 0, feed->_sizes, feed.dataType);
  }
  for (NSUInteger index = 0; index < results.count; ++index) {
    MPSGraphTensor* target = self.targetTensors[index];
    store(evaluate(target, values), results[index].buffer, 0, target.dataType);
  }
}

- (NSArray<MPSGraphTensorData*>*)encodeToCommandBuffer:(MPSCommandBuffer*)commands
                                           inputsArray:(NSArray<MPSGraphTensorData*>*)inputs
                                          resultsArray:(NSArray<MPSGraphTensorData*>*)results
                                   executionDescriptor:
                                       (MPSGraphExecutableExecutionDescriptor*)descriptor {
  check_data(self.feedTensors, inputs);
  check_data(self.targetTensors, results);
  check_unshared(inputs, results);
  // MPS may commit at any time, and so put work into a command buffer that the caller never sees.
  const bool commits = count("graph runs") % 7 == 0;
  if (commits) {
    [commands commitAndContinue];
  }
  DoubleCommandBuffer* root = root_for_encoding(commands);
  [root add:[=] { [self runOn:inputs into:results]; }];
  if (descriptor.completionHandler) {
    [root whenDone:[=](NSError* error) { descriptor.completionHandler(results, error); }];
  }
  if (commits) {
    [commands commitAndContinue];
  }
  return results;
}
@end

@implementation MPSGraph (Compiling)
- (MPSGraphExecutable*)compileWithDevice:(MPSGraphDevice*)device
                                   feeds:(MPSGraphTensorShapedTypeDictionary*)feeds
                           targetTensors:(NSArray<MPSGraphTensor*>*)targets
                        targetOperations:(NSArray<MPSGraphOperation*>*)operations
                   compilationDescriptor:(MPSGraphCompilationDescriptor*)descriptor {
  check(descriptor.optimizationLevel == MPSGraphOptimizationLevel0,
        "level 1 may move work to the CPU or the Neural Engine");
  check(descriptor.waitForCompilationCompletion, "an executable may be used before it is compiled");
  count("graphs compiled");
  MPSGraphExecutable* executable = [MPSGraphExecutable new];
  executable.feedTensors = keys_of(feeds);
  for (NSUInteger index = 0; index < executable.feedTensors.count; ++index) {
    MPSGraphTensor* feed = executable.feedTensors[index];
    check(!feed->_compute && matches(feed, feeds[feed]), "a feed is a placeholder with its type");
  }
  // Like the feeds, the targets are not promised to stay in order.
  NSMutableArray<MPSGraphTensor*>* reversed = [NSMutableArray new];
  for (NSUInteger index = targets.count; index-- > 0;) {
    check(targets[index]->_compute && [targets indexOfObjectIdenticalTo:targets[index]] == index,
          "each target must be a result of its own");
    [reversed addObject:targets[index]];
  }
  executable.targetTensors = reversed;
  NSError* error = nil;
  if (count("compilations to fail", 0) > 0) {
    count("compilations to fail", -1);
    error = make_error("the double was told to fail");
  }
  if (descriptor.compilationCompletionHandler) {
    descriptor.compilationCompletionHandler(executable, error);
  }
  return executable;
}
@end
