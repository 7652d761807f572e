#include "backends/directml/runtime/status.h"

#include "core/error.h"

namespace gpuops::directml {

std::string describe_status(HRESULT status) {
  constexpr std::pair<HRESULT, const char*> kMeanings[] = {
      {E_INVALIDARG, "E_INVALIDARG: an argument was refused"},
      {E_OUTOFMEMORY, "E_OUTOFMEMORY: memory ran out"},
      {DXGI_ERROR_UNSUPPORTED, "DXGI_ERROR_UNSUPPORTED: the adapter or its driver is too old"},
      {DXGI_ERROR_INVALID_CALL, "DXGI_ERROR_INVALID_CALL: a call was refused"},
      {DXGI_ERROR_DEVICE_HUNG, "DXGI_ERROR_DEVICE_HUNG: work took longer than Windows allows"},
      {DXGI_ERROR_DEVICE_REMOVED, "DXGI_ERROR_DEVICE_REMOVED: the adapter or its driver is gone"},
      {DXGI_ERROR_DEVICE_RESET, "DXGI_ERROR_DEVICE_RESET: the adapter was reset"},
      {DXGI_ERROR_DRIVER_INTERNAL_ERROR, "DXGI_ERROR_DRIVER_INTERNAL_ERROR: the driver failed"},
  };
  const std::string number = text("0x", std::hex, static_cast<uint32_t>(status));
  for (const auto& [known, meaning] : kMeanings) {
    if (known == status) {
      return text(meaning, " (", number, ')');
    }
  }
  return number;
}

void check(HRESULT status, const char* call) {
  if (FAILED(status)) {
    fail(status == E_OUTOFMEMORY ? ErrorKind::Memory : ErrorKind::Device, call, " failed with ",
         describe_status(status));
  }
}

}  // namespace gpuops::directml
