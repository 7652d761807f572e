#include "bindings/arrays.h"

namespace gpuops::bindings {
namespace {

PyObject* unsupported_error;
PyObject* device_error;

void translate(std::exception_ptr pointer) {
  try {
    std::rethrow_exception(pointer);
  } catch (const Error& error) {
    // In the order of ErrorKind.
    PyObject* const types[] = {PyExc_ValueError, PyExc_TypeError, unsupported_error, device_error,
                               PyExc_MemoryError};
    PyErr_SetString(types[static_cast<int>(error.kind())], error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "out of memory");
  }
}

void bind_errors(py::module_& module) {
  unsupported_error = PyErr_NewExceptionWithDoc("gpuops.UnsupportedError",
                                                "A valid call that this device cannot do.",
                                                PyExc_NotImplementedError, nullptr);
  device_error = PyErr_NewExceptionWithDoc(
      "gpuops.DeviceError", "A device is missing or has failed.", PyExc_RuntimeError, nullptr);
  module.attr("UnsupportedError") = py::handle(unsupported_error);
  module.attr("DeviceError") = py::handle(device_error);
  py::register_local_exception_translator(translate);
}

}  // namespace
}  // namespace gpuops::bindings

PYBIND11_MODULE(_native, module) {
  using namespace gpuops::bindings;
  module.attr("version") = GPUOPS_VERSION;
  bind_errors(module);
  bind_arrays(module);
  bind_dlpack(module);
  bind_ops(module);
  bind_runtime(module);
  bind_transforms(module);
  watch_signals();
}
