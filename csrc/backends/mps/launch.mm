// Compiles shaders, and launches them.
#include "backends/mps/encoding.h"
#include "backends/mps/queue.h"
#include "backends/mps/shader.h"

namespace gpuops::mps {
namespace {

struct Pipeline {
  Pipeline(id<MTLDevice> device, const kernels::Kernel& kernel) {
    MTLCompileOptions* options = [MTLCompileOptions new];
    // Fast math assumes that there is no NaN or infinity. Its newer switch needs macOS 15.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
    options.fastMathEnabled = NO;
#pragma clang diagnostic pop
    options.languageVersion = MTLLanguageVersion3_0;
    NSError* error = nil;
    const id<MTLLibrary> library = [device newLibraryWithSource:@(metal_source(kernel).c_str())
                                                        options:options
                                                          error:&error];
    made(library, "a shader", error);
    const id<MTLFunction> entry = made([library newFunctionWithName:@(kEntryPoint)], "a function");
    state = [device newComputePipelineStateWithFunction:entry error:&error];
    made(state, "a pipeline", error);
    if (state.maxTotalThreadsPerThreadgroup < kernels::kLanes) {
      fail(ErrorKind::Unsupported, "this GPU has too few threads in a group for ", kernel.function);
    }
  }

  id<MTLComputePipelineState> state;
};

// There is one device. Never destroyed: other threads may still run when the process exits.
Cache<const Pipeline>& pipelines = *new Cache<const Pipeline>(1024);

void encode(Batch& batch, const Pipeline& pipeline, const kernels::Launch& launch,
            const steps::Frame& frame) {
  const id<MTLComputeCommandEncoder> encoder = batch.shader_encoder();
  [encoder setComputePipelineState:pipeline.state];
  batch.keep(pipeline.state);
  std::vector<int64_t> numbers;
  for (size_t index = 0; index < launch.arrays.size(); ++index) {
    const steps::Place place = frame.place(launch.arrays[index]);
    const Access access = only_reads(launch.kernel, index) ? Access::Read : Access::Write;
    [encoder setBuffer:batch.use(place, access) offset:0 atIndex:index];
    numbers.push_back(place.offset);
  }
  numbers.insert(numbers.end(), launch.sizes.begin(), launch.sizes.end());
  [encoder setBytes:numbers.data()
             length:numbers.size() * sizeof(int64_t)
            atIndex:launch.arrays.size()];
  [encoder dispatchThreadgroups:MTLSizeMake(launch.blocks, 1, 1)
          threadsPerThreadgroup:MTLSizeMake(kernels::kLanes, 1, 1)];
}

}  // namespace

steps::Run compile_shader(Queue& queue, const kernels::Launch& launch) {
  if (launch.blocks > int64_t{UINT32_MAX} / kernels::kLanes) {
    fail(ErrorKind::Unsupported, "mps cannot run a kernel on 2^32 threads or more");
  }
  const std::shared_ptr<const Pipeline> pipeline = pipelines.get(
      launch.kernel.key(), [&] { return share<Pipeline>(queue.device(), launch.kernel); });
  return [&queue, pipeline, launch](const steps::Frame& frame) {
    queue.encode([&](Batch& batch) { encode(batch, *pipeline, launch, frame); });
  };
}

}  // namespace gpuops::mps
