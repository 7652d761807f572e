#pragma once

#include "backends/directml/runtime/adapters.h"

namespace gpuops::directml {

// The Direct3D 12 and DirectML devices of one adapter. Both may be called from any thread.
class Device {
 public:
  // Fails with the reason, and with the cure if DirectML is too old.
  Device(const Library& library, const Adapter& adapter);

  ID3D12Device& direct3d() const { return *direct3d_.Get(); }
  IDMLDevice1& directml() const { return *directml_.Get(); }
  const std::string& description() const { return description_; }
  // No higher than the highest that makes a difference here.
  DML_FEATURE_LEVEL level() const { return level_; }
  bool allows_metacommands() const { return allows_metacommands_; }
  bool supports(DML_TENSOR_DATA_TYPE type) const;

  // A call that fails because the device was removed is reported as that, with the reason.
  void check(HRESULT status, const char* call) const;
  void check_not_removed() const;

 private:
  ComPtr<ID3D12Device> direct3d_;
  ComPtr<IDMLDevice1> directml_;
  std::string description_;
  bool allows_metacommands_;
  DML_FEATURE_LEVEL level_ = DML_FEATURE_LEVEL_1_0;
};

}  // namespace gpuops::directml
