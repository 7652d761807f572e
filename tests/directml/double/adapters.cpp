// DXCore. DOUBLE_ADAPTERS has a letter for each adapter: h for hardware, s for software, and b
// for software that passes for hardware.
#include "com.h"

namespace {

struct Adapter final : Object<IDXCoreAdapter> {
  explicit Adapter(char kind) : is_hardware(kind == 'h'), passes_for_hardware(kind != 's') {}

  std::string property(DXCoreAdapterProperty which) const {
    switch (which) {
      case DXCoreAdapterProperty::DriverDescription:
        return std::string(is_hardware ? "Test double" : "Software test double") + '\0';
      case DXCoreAdapterProperty::DriverVersion:
        return {4, 0, 3, 0, 2, 0, 1, 0};
      case DXCoreAdapterProperty::IsHardware:
        return {passes_for_hardware};
      case DXCoreAdapterProperty::HardwareID: {
        const DXCoreHardwareID ids{0x1414, is_hardware ? 1u : 0x8c};
        return {reinterpret_cast<const char*>(&ids), sizeof ids};
      }
      default:
        unexpected("that property");
    }
  }

  HRESULT GetPropertySize(DXCoreAdapterProperty which, size_t* size) override {
    *size = property(which).size();
    return S_OK;
  }

  HRESULT GetProperty(DXCoreAdapterProperty which, size_t size, void* value) override {
    return checked([&] {
      const std::string bytes = property(which);
      rule(size >= bytes.size(), "a property must fit its buffer");
      bytes.copy(static_cast<char*>(value), bytes.size());
    });
  }

  const bool is_hardware;
  const bool passes_for_hardware;
};

struct AdapterList final : Object<IDXCoreAdapterList> {
  uint32_t GetAdapterCount() override { return kinds.size(); }

  HRESULT GetAdapter(uint32_t index, REFIID id, void** result) override {
    return create<Adapter>(id, result, kinds.at(index));
  }

  HRESULT Sort(uint32_t count, const DXCoreAdapterPreference* preferences) override {
    if (count > 0 && preferences[0] == DXCoreAdapterPreference::Hardware) {
      std::ranges::sort(kinds);
    }
    return S_OK;
  }

  std::string kinds = setting("ADAPTERS", "sh");
};

struct Factory final : Object<IDXCoreAdapterFactory> {
  HRESULT CreateAdapterList(uint32_t count, const GUID* attributes, REFIID id,
                            void** result) override {
    const bool is_direct3d_12 =
        count == 1 && format_id(*attributes) == format_id(kDirect3d12Graphics);
    return is_direct3d_12 ? create<AdapterList>(id, result) : E_INVALIDARG;
  }
};

}  // namespace

EXPORT HRESULT DXCoreCreateAdapterFactory(REFIID id, void** result) {
  return create<Factory>(id, result);
}
