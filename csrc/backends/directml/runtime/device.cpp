#include "backends/directml/runtime/device.h"

#include "backends/directml/runtime/status.h"
#include "core/error.h"

namespace gpuops::directml {
namespace {

constexpr auto kNeededLevel = static_cast<DML_FEATURE_LEVEL>(DML_TARGET_VERSION);

std::string level_name(int level) {
  return text(level >> 12, '.', (level >> 8) & 0xf);
}

// Up to the one that is needed.
DML_FEATURE_LEVEL feature_level(IDMLDevice& device) {
  constexpr DML_FEATURE_LEVEL kLevels[] = {
      DML_FEATURE_LEVEL_1_0, DML_FEATURE_LEVEL_2_0, DML_FEATURE_LEVEL_2_1, DML_FEATURE_LEVEL_3_0,
      DML_FEATURE_LEVEL_3_1, DML_FEATURE_LEVEL_4_0, DML_FEATURE_LEVEL_4_1, kNeededLevel};
  const DML_FEATURE_QUERY_FEATURE_LEVELS query{static_cast<UINT>(std::size(kLevels)), kLevels};
  DML_FEATURE_DATA_FEATURE_LEVELS answer{};
  const HRESULT status = device.CheckFeatureSupport(DML_FEATURE_FEATURE_LEVELS, sizeof query,
                                                    &query, sizeof answer, &answer);
  // The first version does not know this question.
  return FAILED(status) ? DML_FEATURE_LEVEL_1_0 : answer.MaxSupportedFeatureLevel;
}

}  // namespace

Device::Device(const Library& library, const Adapter& adapter) : description_(adapter.description) {
  directml::check(library.create_direct3d_device(adapter.handle.Get(), D3D_FEATURE_LEVEL_11_0,
                                                 IID_PPV_ARGS(direct3d_.GetAddressOf())),
                  "D3D12CreateDevice");
  ComPtr<IDMLDevice> any_version;
  directml::check(library.create_directml_device(direct3d_.Get(), DML_CREATE_DEVICE_FLAG_NONE,
                                                 IID_PPV_ARGS(any_version.GetAddressOf())),
                  "DMLCreateDevice");
  const DML_FEATURE_LEVEL level = feature_level(*any_version.Get());
  if (level < kNeededLevel) {
    fail(ErrorKind::Device, "DirectML has feature level ", level_name(level), ", but ",
         level_name(kNeededLevel),
         " is needed; update to Windows 11 22H2, or take DirectML.dll from Microsoft's package "
         "Microsoft.AI.DirectML, version 1.8 or later, and set ",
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
