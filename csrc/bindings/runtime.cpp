// Devices, moving arrays between them, and process-wide settings.
#include "backends/cpu/isa.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/threads.h"
#include "backends/cudnn/discover.h"
#include "bindings/call.h"
#include "core/settings.h"
#include "ops/types.h"

namespace gpuops::bindings {
namespace {

using DeviceName = std::optional<std::string>;

// Under a transform the whole function runs on one device, so there is nowhere to move to.
Array moved(const Array& array, const DeviceName& name) {
  Backend* device = name ? &device_named(*name) : nullptr;
  if (!device || array.is_traced() || &array.tensor().device() == device) {
    return array;
  }
  if (Tape::any_tracks(array)) {
    fail(ErrorKind::Unsupported,
         "an array cannot change device inside a function that is being differentiated");
  }
  return Array(moved_to(array.tensor(), *device));
}

Value as_tensor(py::handle object, py::handle dtype, const DeviceName& device) {
  return naming_errors("asarray", [&] {
    const Array array = from_python(object, "a").array;
    return with_thread(
        {moved(ops::astype(array, dtype.is_none() ? array.dtype() : dtype_from_python(dtype)),
               device),
         false});
  });
}

Value make_constant(py::handle object, const DeviceName& device) {
  return naming_errors("constant", [&] {
    const Array array = from_python(object, "a", Closures::Ignore).array;
    require_type(!array.is_traced(), "a must have contents, but it is a traced value");
    const Tensor copy =
        transfer(copy_of(array.tensor()), device ? device_named(*device) : array.tensor().device());
    copy.buffer->freeze();
    return Value{Array(copy), false};
  });
}

py::list describe_backends() {
  py::list rows;
  for (const BackendEntry& entry : backends()) {
    const Discovery& status = [&]() -> const Discovery& {
      const py::gil_scoped_release released;
      return entry.discover();
    }();
    py::dict devices;
    for (const Backend* device : status.devices) {
      devices[py::str(device->name())] = device->identity();
    }
    rows.append(py::make_tuple(entry.name, devices, status.reason));
  }
  return rows;
}

std::optional<std::string> locate_library(const std::string& name) {
  const py::gil_scoped_acquire held;
  return py::module_::import("gpuops._libraries")
      .attr("locate")(name)
      .cast<std::optional<std::string>>();
}

}  // namespace

// Starting a back end calls Python. A second thread that waited for that must not hold the GIL.
Backend& device_named(const std::string& name) {
  if (name == "cpu") {
    return host();
  }
  const py::gil_scoped_release released;
  return find_device(name);
}

Tensor moved_to(const Tensor& tensor, Backend& device) {
  if (&tensor.device() == &device) {
    return tensor;
  }
  const py::gil_scoped_release released;
  return transfer(tensor, device);
}

void bind_runtime(py::module_& module) {
  cudnn::locate_library = locate_library;
  module.def("asarray", as_tensor);
  module.def("constant", make_constant);
  module.def("inspect", [](py::handle object, const char* op, const char* name) {
    return naming_errors(op, [&] { return from_python(object, name); });
  });
  module.def("backends", describe_backends);
  module.def("device_name", [](const std::string& name) { return device_named(name).name(); });
  module.def("supports", [](const std::string& device, py::handle dtype) {
    return device_named(device).supports(dtype_from_python(dtype));
  });
  module.def("get_num_threads", cpu::thread_count);
  module.def("set_num_threads", [](py::handle object) {
    naming_errors("set_num_threads", [&] {
      int64_t count = 0;
      Call().read(object, "n", count);
      cpu::set_thread_count(count);
    });
  });
  module.def("use_openmp",
             [](uintptr_t address) { cpu::use_openmp(reinterpret_cast<cpu::StartTeam>(address)); });
  module.def("synchronize", [](const std::string& name) {
    Backend& device = device_named(name);
    const py::gil_scoped_release released;
    device.synchronize();
  });
  module.def("get_tf32", [] { return tf32_allowed.load(); });
  module.def("set_tf32", [](py::handle object) {
    naming_errors("set_tf32", [&] {
      bool allowed = false;
      Call().read(object, "allowed", allowed);
      tf32_allowed = allowed;
      invalidate_plans();
    });
  });
  module.def("empty_cache", trim_devices);
  module.def("tuning_entries", tuning::snapshot);
  module.def("record_tuning", tuning::record);

  // For checks and tests.
  module.def("clear_tuning", tuning::clear);
  module.def("instruction_sets", cpu::instruction_sets);
  module.def("instruction_set", [] { return cpu::active_kernels().name; });
  module.def("cap_instruction_set", cpu::cap_instruction_set);
  module.def("force_lowering", [](bool forced) {
    lowering_forced = forced;
    invalidate_plans();
  });
  module.def("cached_plans", cached_op_plans);
  module.def("idle_bytes", [] { return cpu::memory_pool().idle_bytes(); });
}

}  // namespace gpuops::bindings
