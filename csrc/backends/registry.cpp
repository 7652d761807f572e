#include "backends/registry.h"

#include <atomic>

#include "backends/cudnn/discover.h"

namespace gpuops {
namespace {

// By back end, once it has been started.
std::atomic<const Discovery*> started[4];

template <int Position, Discovery (*Discover)()>
const Discovery& once() {
  static const Discovery& found = *new Discovery([] {
    try {
      return Discover();
    } catch (const Error& error) {
      return Discovery{{}, error.what()};
    }
  }());
  started[Position] = &found;
  return found;
}

Discovery discover_cuda() {
#ifdef GPUOPS_HAS_CUDNN
  return cudnn::discover();
#else
  return {{}, "it needs Linux or Windows, and a build of gpuops with GPUOPS_CUDNN=ON"};
#endif
}

Discovery discover_directml() {
#ifdef GPUOPS_HAS_DIRECTML
  return directml::discover();
#else
  return {{}, "it needs Windows, and a build of gpuops with GPUOPS_DIRECTML=ON"};
#endif
}

Discovery discover_mps() {
#ifdef GPUOPS_HAS_MPS
  return mps::discover();
#else
  return {{}, "it needs macOS 14 or later, and a build of gpuops with GPUOPS_MPS=ON"};
#endif
}

Discovery discover_cpu() {
  return {{&host()}};
}

constexpr BackendEntry kBackends[] = {
    {"cuDNN", "cuda", once<0, discover_cuda>},
    {"DirectML", "dml", once<1, discover_directml>},
    {"Metal Performance Shaders", "mps", once<2, discover_mps>},
    {"CPU", "cpu", once<3, discover_cpu>},
};

}  // namespace

std::span<const BackendEntry> backends() {
  return kBackends;
}

void trim_devices() {
  host().trim();
  for (const Discovery* found : started) {
    if (found) {
      std::ranges::for_each(found->devices, &Backend::trim);
      std::ranges::for_each(found->on_request, &Backend::trim);
    }
  }
}

Backend& find_device(const std::string& name) {
  const std::string prefix = name.substr(0, name.find(':'));
  const auto entry = std::ranges::find(kBackends, prefix, &BackendEntry::device_prefix);
  require(entry != std::end(kBackends), "device must be 'cpu', 'cuda:N', 'dml:N' or 'mps', got '",
          name, "'");
  const Discovery& found = entry->discover();
  if (name == prefix && !found.devices.empty()) {
    return *found.devices[0];
  }
  for (const auto* devices : {&found.devices, &found.on_request}) {
    for (Backend* device : *devices) {
      if (name == device->name() || name == device->name() + ":0") {
        return *device;
      }
    }
  }
  fail(ErrorKind::Device, "device '", name, "' (", entry->name, ") is not available: ",
       found.devices.empty() ? found.reason : "see gpuops.devices() for those that are");
}

}  // namespace gpuops
