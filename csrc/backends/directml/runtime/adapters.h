#pragma once

#include <string>
#include <vector>

#include "backends/directml/runtime/library.h"

namespace gpuops::directml {

struct Adapter {
  ComPtr<IDXCoreAdapter> handle;
  std::string description;  // With the driver's version.
  bool is_hardware;
};

// The Direct3D 12 adapters, the faster before the slower.
std::vector<Adapter> list_adapters(const Library& library);

}  // namespace gpuops::directml
