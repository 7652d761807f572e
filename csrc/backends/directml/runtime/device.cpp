#include "backends/directml/runtime/device.h"

#include "backends/directml/runtime/status.h"
#include "core/error.h"

namespace gpuops::directml {
namespace {

constexpr auto kNeededLevel = static_cast<DML_FEATURE_LEVEL>(DML_TARGET_VERSION);

std::string level_name(int level) {
  return text(level >> 12, '.', (level >> 8) & 0xf);
}

// One level at a time, since an older DirectML may refuse a question that names a newer one.
DML_FEATURE_LEVEL feature_level(IDMLDevice& device) {
  for (const DML_FEATURE_LEVEL level :
       {kLevelWithRightGroups, kNeededLevel, DML_FEATURE_LEVEL_4_1, DML_FEATURE_LEVEL_4_0,
        DML_FEATURE_LEVEL_3_1, DML_FEATURE_LEVEL_3_0, DML_FEATURE_LEVEL_2_1,
        DML_FEATURE_LEVEL_2_0}) {
    const DML_FEATURE_QUERY_FEATURE_LEVELS query{1, &level};
    DML_FEATURE_DATA_FEATURE_LEVELS answer{};
    const HRESULT status = device.CheckFeatureSupport(DML_FEATURE_FEATURE_LEVELS, sizeof query,
                                                      &query, sizeof answer, &answer);
    if (SUCCEEDED(status) && answer.MaxSupportedFeatureLevel >= level) {
      return level;
    }
  }
  return DML_FEATURE_LEVEL_1_0;
}

}  // namespace

Device::Device(const Library& library, const Adapter& adapter)
    : description_(adapter.description + (library.allows_metacommands ? ", metacommands" : "")),
      allows_metacommands_(library.allows_metacommands) {
  directml::check(library.create_direct3d_device(adapter.handle.Get(), D3D_FEATURE_LEVEL_11_0,
                                                 IID_PPV_ARGS(direct3d_.GetAddressOf())),
                  "D3D12CreateDevice");
  ComPtr<IDMLDevice> any_version;
  directml::check(library.create_directml_device(direct3d_.Get(), DML_CREATE_DEVICE_FLAG_NONE,
                                                 IID_PPV_ARGS(any_version.GetAddressOf())),
                  "DMLCreateDevice");
  level_ = feature_level(*any_version.Get());
  if (level_ < kNeededLevel) {
    fail(ErrorKind::Device, "DirectML has feature level ", level_name(level_), ", but ",
         level_name(kNeededLevel),
         " is needed; update to Windows 11 24H2, or take DirectML.dll from Microsoft's package "
         "Microsoft.AI.DirectML, version 1.13.1 or later, and set ",
         kLibraryVariable, " to its full path");
  }
  directml::check(any_version->QueryInterface(IID_PPV_ARGS(directml_.GetAddressOf())),
                  "QueryInterface");
}

bool Device::supports(DML_TENSOR_DATA_TYPE type) const {
  const DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT query{type};
  DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT answer{};
  check(directml_->CheckFeatureSupport(DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT, sizeof query, &query,
                                       sizeof answer, &answer),
        "CheckFeatureSupport");
  return answer.IsSupported != 0;
}

void Device::check(HRESULT status, const char* call) const {
  if (FAILED(status)) {
    check_not_removed();
    directml::check(status, call);
  }
}

void Device::check_not_removed() const {
  // DirectML's device goes with Direct3D's, and can also go alone.
  for (HRESULT reason :
       {direct3d_->GetDeviceRemovedReason(), directml_->GetDeviceRemovedReason()}) {
    if (FAILED(reason)) {
      fail(ErrorKind::Device, "the device (", description_,
           ") was removed: ", describe_status(reason),
           ". Its arrays are lost; restart the process to use it again");
    }
  }
}

}  // namespace gpuops::directml
