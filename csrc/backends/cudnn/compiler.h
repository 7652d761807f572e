// Compiles the shared kernels with NVRTC, and launches them.
#pragma once

#include "backends/cudnn/context.h"
#include "backends/kernels/kernel.h"

namespace gpuops::cudnn {

// A kernel that is loaded on one GPU. Everything here needs a scope.
class CompiledKernel {
 public:
  CompiledKernel(Context& context, const kernels::Kernel& kernel);

  // `arguments` points to the address of each array, and then to the sizes.
  void launch(int64_t blocks, void** arguments) const;

 private:
  Context& context_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
};

// A file in source/, without its ending.
const char* cuda_source(std::string_view name);

}  // namespace gpuops::cudnn
