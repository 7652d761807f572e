#include "backends/directml/runtime/library.h"

#include <cstdlib>
#include <filesystem>

#ifndef _WIN32
#include <dlfcn.h>
#endif

#include "core/error.h"

namespace gpuops::directml {
namespace {

using Path = std::filesystem::path;

#ifdef _WIN32

Path environment_variable(const char* name) {
  std::wstring value(32768, L'\0');
  value.resize(
      GetEnvironmentVariableW(Path(name).c_str(), value.data(), static_cast<DWORD>(value.size())));
  return value;
}

// Neither a library nor what it depends on is looked for in the working directory or on PATH.
void* find_symbol(const Path& chosen, const char* system_name, const char* symbol) {
  const HMODULE module =
      chosen.empty()
          ? LoadLibraryExA(system_name, nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32)
          : LoadLibraryExW(chosen.lexically_normal().c_str(), nullptr,
                           LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32);
  const FARPROC address = module ? GetProcAddress(module, symbol) : nullptr;
  if (!address) {
    const DWORD code = GetLastError();
    fail(ErrorKind::Device, "could not load ", symbol, " from ",
         chosen.empty() ? system_name : kLibraryVariable, " (Windows error ", code,
         "); it takes Windows 10 version 2004 or later, and a library for this processor");
  }
  return reinterpret_cast<void*>(address);
}

constexpr bool kSystemHasDirect3d = true;

#else

Path environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

void* find_symbol(const Path& chosen, const char*, const char* symbol) {
  if (chosen.empty()) {
    fail(ErrorKind::Device, "this system has no DirectML, and ", kLibraryVariable, " is not set");
  }
  void* module = dlopen(chosen.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = module ? dlsym(module, symbol) : nullptr;
  if (!address) {
    fail(ErrorKind::Device, "could not load ", symbol, " from ", kLibraryVariable, ": ", dlerror());
  }
  return address;
}

// So the chosen library has to provide all three entry points.
constexpr bool kSystemHasDirect3d = false;

#endif

template <class Function>
void resolve(Function& function, const Path& chosen, const char* system_name, const char* symbol) {
  function = reinterpret_cast<Function>(find_symbol(chosen, system_name, symbol));
}

}  // namespace

Library Library::load() {
  const Path directml = environment_variable(kLibraryVariable);
  if (!directml.empty() && !directml.is_absolute()) {
    fail(ErrorKind::Device, kLibraryVariable, " must be a full path");
  }
  const Path direct3d = kSystemHasDirect3d ? Path() : directml;
  Library library{};
  library.allows_metacommands = environment_variable("GPUOPS_DIRECTML_METACOMMANDS") == "1";
  resolve(library.create_adapter_factory, direct3d, "dxcore.dll", "DXCoreCreateAdapterFactory");
  resolve(library.create_direct3d_device, direct3d, "d3d12.dll", "D3D12CreateDevice");
  resolve(library.create_directml_device, directml, "DirectML.dll", "DMLCreateDevice");
  return library;
}

}  // namespace gpuops::directml
