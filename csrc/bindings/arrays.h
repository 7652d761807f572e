// Between Python's arrays and ours.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "core/backend.h"
#include "core/trace.h"

namespace gpuops::bindings {

namespace py = pybind11;

// What a Python Tensor wraps.
struct Value {
  Array array;
  // Whether it is, or under a transform stands in for, a NumPy array or Python numbers. Results
  // computed only from such values go back to the caller as NumPy arrays.
  bool is_like_numpy;
  std::weak_ptr<const std::thread::id> differentiating_thread = {};
};

// Notes on a value that is being differentiated which thread that is.
Value with_thread(Value value);

// Anything array-like, without a copy where that can be. `name` is for errors.
enum class Closures { Follow, Ignore };
Value from_python(py::handle object, const char* name, Closures closures = Closures::Follow);
// A NumPy array if the value is like one and no transform is following it, else a Tensor.
py::object to_python(const Value& value);
py::object to_numpy(const Tensor& tensor);

// `find_device`, with the GIL free while a back end starts.
Backend& device_named(const std::string& name);
// `transfer`, with the GIL free while it waits.
Tensor moved_to(const Tensor& tensor, Backend& device);

DType dtype_from_python(py::handle dtype);
py::dtype dtype_to_python(DType dtype);
py::tuple dims_to_python(const Dims& dims);

// While this lives, `from_python` turns the arrays that a traced function closes over into inputs
// of the trace, and lists them, so that each call can read them afresh.
class Closure {
 public:
  explicit Closure(Trace& trace);
  Closure(const Closure&) = delete;
  ~Closure();

  Array stand_in(py::handle source, const Array& current);
  // Checks that none has been written to since it was first used.
  const py::list& sources() const;

 private:
  Trace& trace_;
  Closure* const outer_;
  py::list sources_;
  struct Known {
    Array stand_in;
    py::object contents;
  };
  std::unordered_map<PyObject*, Known> known_;
};

// Each adds one area to the module.
void bind_arrays(py::module_& module);
void bind_dlpack(py::module_& module);
void bind_ops(py::module_& module);
void bind_runtime(py::module_& module);
void bind_transforms(py::module_& module);

// Lets Ctrl-C end a long call.
void watch_signals();

}  // namespace gpuops::bindings
