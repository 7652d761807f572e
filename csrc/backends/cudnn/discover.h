// What the rest of gpuops sees of the cuDNN back end. It needs none of NVIDIA's headers.
#pragma once

#include "backends/registry.h"

namespace gpuops::cudnn {

// Given "cudnn", "cublas", "nvrtc" or "cuda", the path of that library, or nothing to leave the
// search to the system. The Python package sets it, since it knows where pip puts them.
inline std::function<std::optional<std::string>(const std::string&)> locate_library;

Discovery discover();

}  // namespace gpuops::cudnn
