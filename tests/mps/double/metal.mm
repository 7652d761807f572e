// The device, its memory and its queue.
#include "metal.h"

#include <cstring>
#include <deque>

using namespace test_double;

@interface DoubleBuffer : NSObject <MTLBuffer>
@end

@implementation DoubleBuffer {
  std::vector<unsigned char> _bytes;
}
- (instancetype)initWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
  check(length > 0, "a buffer must not be empty");
  check(options == MTLResourceStorageModeShared, "only shared, tracked buffers are modelled");
  _bytes.assign(length, 0xff);  // NaN in every float type.
  return self;
}
- (void*)contents {
  return _bytes.data();
}
- (NSUInteger)length {
  return _bytes.size();
}
@end

@implementation DoubleEncoder
+ (instancetype)encoderFor:(DoubleCommandBuffer*)commands {
  DoubleEncoder* encoder = [self new];
  encoder.commands = root_for_encoding(commands);
  commands.hasOpenEncoder = YES;
  return encoder;
}
- (void)endEncoding {
  self.commands.hasOpenEncoder = NO;
  self.commands = nil;
}
@end

@interface DoubleBlitEncoder : DoubleEncoder <MTLBlitCommandEncoder>
@end

@implementation DoubleBlitEncoder
- (void)copyFromBuffer:(id<MTLBuffer>)source
          sourceOffset:(NSUInteger)sourceOffset
              toBuffer:(id<MTLBuffer>)destination
     destinationOffset:(NSUInteger)destinationOffset
                  size:(NSUInteger)size {
  check((sourceOffset | destinationOffset | size) % 4 == 0, "a blit moves whole words on macOS");
  check(sourceOffset + size <= source.length && destinationOffset + size <= destination.length,
        "a blit must stay inside its buffers");
  count("blits");
  [self.commands add:[=] {
    std::memcpy(static_cast<char*>(destination.contents) + destinationOffset,
                static_cast<char*>(source.contents) + sourceOffset, size);
  }];
}
@end

// Committed and not yet run, oldest first.
static auto& pending = *new std::deque<DoubleCommandBuffer*>;

@implementation DoubleCommandBuffer {
  std::vector<std::function<void()>> _commands;
  std::vector<std::function<void(NSError*)>> _handlers;
}
- (void)add:(std::function<void()>)command {
  check(self.status == MTLCommandBufferStatusNotEnqueued, "nothing can be added after a commit");
  _commands.push_back(std::move(command));
}
- (void)whenDone:(std::function<void(NSError*)>)handler {
  _handlers.push_back(std::move(handler));
}
- (id<MTLCommandBuffer>)rootCommandBuffer {
  return self;
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoder {
  return [DoubleComputeEncoder encoderFor:self];
}
- (id<MTLBlitCommandEncoder>)blitCommandEncoder {
  return [DoubleBlitEncoder encoderFor:self];
}
- (void)commit {
  pending.push_back(root_for_encoding(self));
  self.status = MTLCommandBufferStatusCommitted;
  count("commits");
  if (pending.size() > 64) {  // A queue holds no more.
    [pending.front() waitUntilCompleted];
  }
}
- (void)waitUntilCompleted {
  check(self.status >= MTLCommandBufferStatusCommitted, "waiting before a commit never ends");
  count("waits");
  while (self.status == MTLCommandBufferStatusCommitted) {
    DoubleCommandBuffer* oldest = pending.front();
    pending.pop_front();
    [oldest run];
  }
}
- (void)run {
  if (!_commands.empty() && count("command buffers to fail", 0) > 0) {
    count("command buffers to fail", -1);
    self.error = make_error("the double was told to fail");
    _commands.clear();
  }
  self.status = self.error ? MTLCommandBufferStatusError : MTLCommandBufferStatusCompleted;
  for (const auto& command : std::exchange(_commands, {})) {
    command();
  }
  for (const auto& handler : std::exchange(_handlers, {})) {
    handler(self.error);
  }
}
@end

@implementation MPSCommandBuffer
+ (instancetype)commandBufferFromCommandQueue:(id<MTLCommandQueue>)queue {
  check(queue != nil, "a command buffer needs a queue");
  MPSCommandBuffer* commands = [MPSCommandBuffer new];
  commands->_rootCommandBuffer = [DoubleCommandBuffer new];
  return commands;
}
- (void)commitAndContinue {
  [self commit];
  _rootCommandBuffer = [DoubleCommandBuffer new];
}
- (void)commit {
  [_rootCommandBuffer commit];
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoder {
  return [_rootCommandBuffer computeCommandEncoder];
}
- (id<MTLBlitCommandEncoder>)blitCommandEncoder {
  return [_rootCommandBuffer blitCommandEncoder];
}
@end

@interface DoubleQueue : NSObject <MTLCommandQueue>
@end

@implementation DoubleQueue
@end

@interface DoubleDevice : NSObject <MTLDevice>
@end

@implementation DoubleDevice
- (NSString*)name {
  return @"Test double";
}
- (BOOL)hasUnifiedMemory {
  return YES;
}
- (NSUInteger)maxBufferLength {
  return 1UL << 32;
}
- (uint64_t)recommendedMaxWorkingSetSize {
  return 1UL << 32;
}
- (id<MTLCommandQueue>)newCommandQueue {
  return [DoubleQueue new];
}
- (id<MTLBuffer>)newBufferWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
  check(length <= self.maxBufferLength, "a buffer must not be longer than maxBufferLength");
  return [[DoubleBuffer alloc] initWithLength:length options:options];
}
- (id<MTLLibrary>)newLibraryWithSource:(NSString*)source
                               options:(MTLCompileOptions*)options
                                 error:(NSError**)error {
  return compile_library(source.UTF8String, options, error);
}
- (id<MTLComputePipelineState>)newComputePipelineStateWithFunction:(id<MTLFunction>)function
                                                             error:(NSError**)error {
  return (id<MTLComputePipelineState>)function;
}
@end

id<MTLDevice> MTLCreateSystemDefaultDevice() {
  return std::getenv("METAL_DOUBLE_HAS_NO_GPU") ? nil : [DoubleDevice new];
}

BOOL MPSSupportsMTLDevice(id<MTLDevice> device) {
  return device != nil;
}

DoubleCommandBuffer* test_double::root_for_encoding(id<MTLCommandBuffer> commands) {
  DoubleCommandBuffer* root = (id)[(id)commands rootCommandBuffer];
  check(!root.hasOpenEncoder, "an encoder must be ended first");
  check(root.status == MTLCommandBufferStatusNotEnqueued, "a command buffer is committed once");
  return root;
}
