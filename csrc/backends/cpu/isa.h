// Picks the kernels for this processor.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/simd/kernels.h"

namespace gpuops::cpu {

// Those of the newest instruction set that the processor has, up to the cap in GPUOPS_CPU_ISA.
const Kernels& active_kernels();
// The instruction sets that this processor can run, oldest first.
std::vector<std::string> instruction_sets();
void cap_instruction_set(const std::string& name);
// As its maker calls it.
const std::string& processor_name();

}  // namespace gpuops::cpu
