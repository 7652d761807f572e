// DLPack, in both directions and without copies.
#include <dlpack/dlpack.h>

#include "bindings/arrays.h"
#include "core/dispatch.h"

namespace gpuops::bindings {
namespace {

template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <class Managed>
constexpr const char* kName = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kUsedName =
    kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

DLDataType to_dlpack(DType dtype) {
  constexpr uint8_t kCodes[kDTypeCount] = {kDLBool,  kDLUInt,   kDLInt,   kDLInt,  kDLInt,
                                           kDLFloat, kDLBfloat, kDLFloat, kDLFloat};
  return {kCodes[static_cast<int>(dtype)], static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<DType> from_dlpack(DLDataType type) {
  for (int index = 0; index < kDTypeCount; ++index) {
    const DLDataType candidate = to_dlpack(static_cast<DType>(index));
    if (candidate.code == type.code && candidate.bits == type.bits && type.lanes == 1) {
      return static_cast<DType>(index);
    }
  }
  return std::nullopt;
}

struct ImportedBuffer final : Buffer {
  ImportedBuffer(void* data, std::shared_ptr<void> owner)
      : Buffer(host(), data), owner(std::move(owner)) {}

  std::shared_ptr<void> owner;
};

Backend& device_of(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) {
    return host();
  }
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) {
    return device_named(text("cuda:", device.device_id));
  }
  fail(ErrorKind::Device, "it is on a device (DLPack type ", int(device.device_type),
       ") whose memory gpuops cannot share; move it to the CPU");
}

// A device that shares no memory exports copies on the CPU.
DLDevice dlpack_device(Backend& device) {
  const std::string name = device.name();
  return device.exchange() ? DLDevice{kDLCUDA, std::stoi(name.substr(name.find(':') + 1))}
                           : DLDevice{kDLCPU, 0};
}

Tensor borrow(Backend& device, const Layout& layout, std::byte* data, std::shared_ptr<void> owner) {
  if (&device == &host()) {
    return {layout, std::make_shared<ImportedBuffer>(data, std::move(owner))};
  }
  const int64_t offset = reinterpret_cast<intptr_t>(data) % kVectorAlignment;
  return {layout, device.exchange()->borrow(data - offset, std::move(owner)), offset};
}

// Nothing, and the capsule untouched, if the kernels cannot read the tensor as it is.
template <class Managed>
std::optional<Value> import_capsule(py::capsule capsule) {
  auto* managed = capsule.get_pointer<Managed>();
  if constexpr (kIsVersioned<Managed>) {
    require(managed->version.major == DLPACK_MAJOR_VERSION, "it speaks DLPack ",
            managed->version.major);
  }
  const DLTensor& source = managed->dl_tensor;
  Backend& device = device_of(source.device);
  std::byte* data = static_cast<std::byte*>(source.data) + source.byte_offset;
  const std::optional<DType> dtype = from_dlpack(source.dtype);
  if (!dtype || reinterpret_cast<uintptr_t>(data) % size_of(*dtype) != 0) {
    return std::nullopt;
  }
  const TensorType type{*dtype, {source.shape, source.shape + source.ndim}};
  check_size(type.shape);
  const Layout layout = source.strides
                            ? Layout{type, {source.strides, source.strides + source.ndim}}
                            : Layout::row_major(type);
  capsule.set_name(kUsedName<Managed>);
  const std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter) {
      self->deleter(self);
    }
  });
  const Tensor tensor = borrow(device, layout, data, owner);
  tensor.buffer->is_borrowed = true;
  if constexpr (kIsVersioned<Managed>) {
    tensor.buffer->read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
  }
  return Value{Array(tensor), false};
}

template <class Managed>
py::capsule export_tensor(const Tensor& tensor, bool is_copy) {
  struct Export {
    Managed managed;
    Tensor tensor;
  };
  auto* owner = new Export{{}, tensor};
  owner->managed.dl_tensor = {tensor.data(),
                              dlpack_device(tensor.device()),
                              tensor.rank(),
                              to_dlpack(tensor.dtype),
                              owner->tensor.shape.begin(),
                              owner->tensor.strides.begin(),
                              0};
  owner->managed.manager_ctx = owner;
  owner->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  if constexpr (kIsVersioned<Managed>) {
    owner->managed.version = {DLPACK_MAJOR_VERSION, 0};
    owner->managed.flags = (tensor.is_read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                           (is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  }
  return py::capsule(&owner->managed, kName<Managed>, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName<Managed>)) {  // Otherwise a consumer has taken it over.
      auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName<Managed>));
      managed->deleter(managed);
    }
  });
}

// Without a stream, the result is on the CPU.
py::capsule export_value(const Value& value, bool is_versioned, std::optional<bool> copy,
                         std::optional<int64_t> stream) {
  const Tensor& original = value.array.tensor();
  const bool moves = !stream && &original.device() != &host();
  if (moves && copy == false) {
    throw py::buffer_error("a tensor on " + original.device().name() +
                           " reaches the CPU only as a copy");
  }
  const Tensor tensor = moves ? moved_to(original, host()) : original;
  // PyTorch aborts on negative strides, and writes to a constant whatever the flag says.
  const bool must_copy =
      std::ranges::any_of(tensor.strides, [](int64_t stride) { return stride < 0; }) ||
      tensor.buffer->packed || (tensor.is_read_only() && !is_versioned);
  if (must_copy && copy == false) {
    throw py::buffer_error(
        "a reversed or constant tensor, or before DLPack 1.0 a read-only one, is exported only as "
        "a copy");
  }
  const bool copies = moves || copy.value_or(must_copy);
  const Tensor exported = copies && !moves ? copy_of(tensor) : tensor;
  if (stream) {
    exported.device().exchange()->lend(*exported.buffer, *stream);
  }
  return is_versioned ? export_tensor<DLManagedTensorVersioned>(exported, copies)
                      : export_tensor<DLManagedTensor>(exported, copies);
}

}  // namespace

void bind_dlpack(py::module_& module) {
  module.def("import_dlpack", [](py::capsule capsule) {
    if (PyCapsule_IsValid(capsule.ptr(), kName<DLManagedTensorVersioned>)) {
      return import_capsule<DLManagedTensorVersioned>(capsule);
    }
    require(PyCapsule_IsValid(capsule.ptr(), kName<DLManagedTensor>),
            "its __dlpack__ gave no unused DLPack capsule");
    return import_capsule<DLManagedTensor>(capsule);
  });
  module.def("export_dlpack", export_value);
  module.def("dlpack_device", [](const std::string& name) {
    const DLDevice device = dlpack_device(device_named(name));
    return std::pair(int(device.device_type), device.device_id);
  });
}

}  // namespace gpuops::bindings
