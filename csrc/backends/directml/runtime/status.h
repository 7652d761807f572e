#pragma once

#include <string>

#include "backends/directml/api.h"

namespace gpuops::directml {

// Its name and meaning, if it has a known one, and its number.
std::string describe_status(HRESULT status);

// Turns a failed `call` into a memory error or a device error.
void check(HRESULT status, const char* call);

}  // namespace gpuops::directml
