// The back ends of this build, and their devices.
#pragma once

#include <functional>

#include "core/backend.h"

namespace gpuops {

struct Discovery {
  std::vector<Backend*> devices;
  std::string reason = {};                // Why there are none, and the cure.
  std::vector<Backend*> on_request = {};  // Never listed or used by default.
};

struct BackendEntry {
  const char* name;
  const char* device_prefix;
  // Loads the vendor's libraries, the first time.
  const Discovery& (*discover)();
};

// GPUs first, the CPU last.
std::span<const BackendEntry> backends();

// "cuda" means "cuda:0". Fails with the reason if there is no such device. Only the back end that
// is named is started.
Backend& find_device(const std::string& name);

// Calls `trim` on each device that has been started.
void trim_devices();

// Each back end that is built defines its own. It is called once, and may throw a device error.
namespace directml {
Discovery discover();
}
namespace mps {
Discovery discover();
}

}  // namespace gpuops
