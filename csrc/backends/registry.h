// The back ends of this build, and their devices.
#pragma once

#include "core/backend.h"

namespace gpuops {

struct BackendStatus {
  std::string name;
  std::string device_prefix;
  std::vector<Backend*> devices;
  std::string reason;  // Why there are no devices, and the cure.
};

// GPUs first, the CPU last.
const std::vector<BackendStatus>& backend_statuses();

// "cuda" means "cuda:0". Fails with the reason if there is no such device.
Backend& find_device(const std::string& name);

}  // namespace gpuops
