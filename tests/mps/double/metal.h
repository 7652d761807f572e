// The double's own ways into Metal's objects.
#pragma once

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include "foundation.h"
#include "reference.h"

// A GPU may run a command at any time from its commit to the wait for it. This one takes the
// latest.
@interface DoubleCommandBuffer : NSObject <MTLCommandBuffer>
@property(nonatomic) MTLCommandBufferStatus status;
@property(nonatomic) NSError* error;
@property(nonatomic) BOOL hasOpenEncoder;
- (void)add:(std::function<void()>)command;
- (void)whenDone:(std::function<void(NSError*)>)handler;
@end

@interface DoubleEncoder : NSObject
@property(nonatomic) DoubleCommandBuffer* commands;  // Nil once it has ended.
+ (instancetype)encoderFor:(DoubleCommandBuffer*)commands;
@end

@interface DoubleComputeEncoder : DoubleEncoder <MTLComputeCommandEncoder>
@end

namespace test_double {

// What MPS encodes into. No encoder of the caller's may be open.
DoubleCommandBuffer* root_for_encoding(id<MTLCommandBuffer> commands);

id<MTLLibrary> compile_library(const std::string& source, MTLCompileOptions* options,
                               NSError** error);

double rounded(double value, MPSDataType type);
void check_fits(id<MTLBuffer> buffer, long offset, const Shape& shape, MPSDataType type);
Array load(id<MTLBuffer> buffer, long offset, const Shape& shape, MPSDataType type);
void store(const Array& array, id<MTLBuffer> buffer, long offset, MPSDataType type);

}  // namespace test_double
