#include "backends/directml/runtime/adapters.h"

#include "backends/directml/runtime/status.h"
#include "core/error.h"

namespace gpuops::directml {
namespace {

// DXCORE_ADAPTER_ATTRIBUTE_D3D12_GRAPHICS, which the header leaves to an import library.
constexpr GUID kDirect3d12Graphics = {
    0x0c9ece4d, 0x2f6e, 0x4f01, {0x8c, 0x96, 0xe8, 0x9e, 0x33, 0x1b, 0x47, 0xb1}};

template <class Value>
Value property(IDXCoreAdapter& adapter, DXCoreAdapterProperty which) {
  Value value{};
  check(adapter.GetProperty(which, sizeof value, &value), "GetProperty");
  return value;
}

std::string describe(IDXCoreAdapter& adapter) {
  size_t size = 0;
  check(adapter.GetPropertySize(DXCoreAdapterProperty::DriverDescription, &size),
        "GetPropertySize");
  std::string name(size, '\0');
  check(adapter.GetProperty(DXCoreAdapterProperty::DriverDescription, size, name.data()),
        "GetProperty");
  const auto version = property<uint64_t>(adapter, DXCoreAdapterProperty::DriverVersion);
  const auto part = [&](int shift) { return (version >> shift) & 0xffff; };
  return text(name.c_str(), ", driver ", part(48), '.', part(32), '.', part(16), '.', part(0));
}

// Where there is no GPU driver, as in most virtual machines, WARP may pass for hardware. Its ids
// give it away.
bool is_hardware(IDXCoreAdapter& adapter) {
  const auto ids = property<DXCoreHardwareID>(adapter, DXCoreAdapterProperty::HardwareID);
  const bool is_warp = ids.vendorID == 0x1414 && ids.deviceID == 0x8c;
  return !is_warp && property<bool>(adapter, DXCoreAdapterProperty::IsHardware);
}

}  // namespace

std::vector<Adapter> list_adapters(const Library& library) {
  ComPtr<IDXCoreAdapterFactory> factory;
  check(library.create_adapter_factory(IID_PPV_ARGS(factory.GetAddressOf())),
        "DXCoreCreateAdapterFactory");
  ComPtr<IDXCoreAdapterList> list;
  check(factory->CreateAdapterList(1, &kDirect3d12Graphics, IID_PPV_ARGS(list.GetAddressOf())),
        "CreateAdapterList");
  constexpr DXCoreAdapterPreference kPreferences[] = {DXCoreAdapterPreference::Hardware,
                                                      DXCoreAdapterPreference::HighPerformance};
  check(list->Sort(2, kPreferences), "Sort");

  std::vector<Adapter> adapters;
  for (uint32_t index = 0; index < list->GetAdapterCount(); ++index) {
    ComPtr<IDXCoreAdapter> adapter;
    check(list->GetAdapter(index, IID_PPV_ARGS(adapter.GetAddressOf())), "GetAdapter");
    adapters.push_back({adapter, describe(*adapter.Get()), is_hardware(*adapter.Get())});
  }
  return adapters;
}

}  // namespace gpuops::directml
