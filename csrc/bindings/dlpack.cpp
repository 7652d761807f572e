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

template <class Managed>
struct ImportedBuffer final : Buffer {
  ImportedBuffer(Managed* managed, void* data) : Buffer(host(), data), managed(managed) {
    is_borrowed = true;
    if constexpr (kIsVersioned<Managed>) {
      read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    }
  }

  ~ImportedBuffer() override {
    if (managed->deleter) {
      managed->deleter(managed);
    }
  }

  Managed* managed;
};

// Nothing, and the capsule untouched, if the kernels cannot read the tensor as it is.
template <class Managed>
std::optional<Value> import_capsule(py::capsule capsule) {
  auto* managed = capsule.get_pointer<Managed>();
  if constexpr (kIsVersioned<Managed>) {
    require(managed->version.major == DLPACK_MAJOR_VERSION, "it speaks DLPack ",
            managed->version.major);
  }
  const DLTensor& source = managed->dl_tensor;
  if (source.device.device_type != kDLCPU && source.device.device_type != kDLCUDAHost) {
    fail(ErrorKind::Device, "it is on a device (DLPack type ", int(source.device.device_type),
         ") that gpuops has no back end for; move it to the CPU");
  }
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
  const Tensor tensor{layout, std::make_shared<ImportedBuffer<Managed>>(managed, data)};
  capsule.set_name(kUsedName<Managed>);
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
                              {kDLCPU, 0},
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

py::capsule export_value(const Value& value, bool is_versioned, std::optional<bool> copy) {
  const Tensor tensor = transfer(value.array.tensor(), host());
  // PyTorch aborts on negative strides, and writes to a constant whatever the flag says.
  const bool must_copy =
      std::ranges::any_of(tensor.strides, [](int64_t stride) { return stride < 0; }) ||
      tensor.buffer->packed || (tensor.is_read_only() && !is_versioned);
  if (must_copy && copy == false) {
    throw py::buffer_error(
        "a reversed or constant tensor, or before DLPack 1.0 a read-only one, is exported only as "
        "a copy");
  }
  const bool copies = copy.value_or(must_copy);
  const Tensor exported = copies ? copy_of(tensor) : tensor;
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
}

}  // namespace gpuops::bindings
