#pragma once

#include "backends/directml/api.h"

namespace gpuops::directml {

// The environment variable that may hold the full path of a DirectML library.
inline constexpr const char* kLibraryVariable = "GPUOPS_DIRECTML_LIBRARY";

// The entry points of DXCore, Direct3D 12 and DirectML, which stay loaded for good, and the user's
// choice of how they are used.
struct Library {
  // Fails with the reason.
  static Library load();

  HRESULT(WINAPI* create_adapter_factory)(REFIID, void**);
  PFN_D3D12_CREATE_DEVICE create_direct3d_device;
  decltype(&DMLCreateDevice) create_directml_device;
  bool allows_metacommands;  // Whether DirectML may hand operators to the GPU's driver.
};

}  // namespace gpuops::directml
