#include "backends/kernels/kernel.h"

#include "kernel_sources.h"

namespace gpuops::kernels {

std::string Kernel::source() const {
  std::string result;
  for (std::string_view name : {"sizes", "basics", "elements", file.c_str()}) {
    for (const auto& [own_name, contents] : kKernelSources) {
      result += name == own_name ? contents : "";
    }
  }
  return result + generated;
}

const char* type_name(DType dtype) {
  constexpr const char* kNames[kDTypeCount] = {"Boolean",  "unsigned char", "signed char",
                                               "int",      "Long",          "Float16",
                                               "BFloat16", "float",         "double"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace gpuops::kernels
