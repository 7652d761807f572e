#include "backends/registry.h"

namespace gpuops {

const std::vector<BackendStatus>& backend_statuses() {
  constexpr const char* kAbsent = "this version of gpuops does not have that back end; use 'cpu'";
  static const auto& statuses = *new std::vector<BackendStatus>{
      {"cuDNN", "cuda", {}, kAbsent},
      {"DirectML", "dml", {}, kAbsent},
      {"Metal Performance Shaders", "mps", {}, kAbsent},
      {"CPU", "cpu", {&host()}, ""},
  };
  return statuses;
}

Backend& find_device(const std::string& name) {
  const std::string prefix = name.substr(0, name.find(':'));
  for (const BackendStatus& status : backend_statuses()) {
    if (status.device_prefix != prefix) {
      continue;
    }
    for (Backend* device : status.devices) {
      if (name == prefix || name == device->name() || name == device->name() + ":0") {
        return *device;
      }
    }
    fail(ErrorKind::Device, "device '", name, "' (", status.name, ") is not available: ",
         status.devices.empty() ? status.reason : "see gpuops.devices() for those that are");
  }
  fail(ErrorKind::Value, "device must be 'cpu', 'cuda:N', 'dml:N' or 'mps', got '", name, "'");
}

}  // namespace gpuops
