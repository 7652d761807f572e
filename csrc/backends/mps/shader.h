// The shared kernels as Metal shaders.
#pragma once

#include "backends/kernels/kernel.h"

namespace gpuops::mps {

inline constexpr const char* kEntryPoint = "entry";

// A shader has 31 slots for buffers. Each array takes one, and the next holds each array's offset
// in bytes and then the kernel's sizes.
inline constexpr size_t kMostArrays = 30;

inline bool only_reads(const kernels::Kernel& kernel, size_t array) {
  return kernel.arrays[array].starts_with("const ");
}

std::string metal_source(const kernels::Kernel& kernel);

// Forward convolution in float32, for the sizes at which MPSGraph's is wrong.
void plan_direct_conv(kernels::Planner& planner);

// Fuses what MPSGraph has left over, into groups that a shader has slots for.
Graph fuse_for_shaders(const Graph& graph);

}  // namespace gpuops::mps
