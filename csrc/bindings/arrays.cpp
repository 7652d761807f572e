#include "bindings/arrays.h"

#include <utility>

#include "core/dispatch.h"

namespace gpuops::bindings {
namespace {

// Set once, by the Python package. They live as long as the interpreter.
py::handle tensor_class;
py::handle traced_number_class;
py::handle normalize;
py::handle value_attribute;

thread_local Closure* current_closure = nullptr;

// The memory of a NumPy array, which it keeps alive.
struct NumpyBuffer final : Buffer {
  explicit NumpyBuffer(const py::array& array)
      : Buffer(host(), const_cast<void*>(array.data())), owner(array.inc_ref().ptr()) {
    read_only = !array.writeable();
    is_borrowed = true;
  }

  ~NumpyBuffer() override {
    if (Py_IsInitialized()) {
      const PyGILState_STATE state = PyGILState_Ensure();
      Py_DECREF(owner);
      PyGILState_Release(state);
    }
  }

  PyObject* owner;
};

std::optional<DType> known_dtype(const py::dtype& dtype) {
  if (dtype.byteorder() == '>') {
    return std::nullopt;
  }
  constexpr char kKinds[kDTypeCount + 1] = "buiiifVff";
  for (int index = kDTypeCount - 1; index >= 0; --index) {
    const auto candidate = static_cast<DType>(index);
    if (dtype.kind() == kKinds[index] && dtype.itemsize() == size_of(candidate) &&
        (candidate != DType::BFloat16 || py::str(dtype).equal(py::str("bfloat16")))) {
      return candidate;
    }
  }
  return std::nullopt;
}

// Nothing if the kernels cannot read the array as it is.
std::optional<Array> view_numpy(const py::array& array) {
  const std::optional<DType> dtype = known_dtype(array.dtype());
  if (!dtype) {
    return std::nullopt;
  }
  const int64_t size = size_of(*dtype);
  Layout layout{{*dtype, {array.shape(), array.shape() + array.ndim()}}, {}};
  auto misalignment = reinterpret_cast<intptr_t>(array.data());
  for (int axis = 0; axis < layout.rank(); ++axis) {
    misalignment |= array.strides()[axis];
    layout.strides.push_back(array.strides()[axis] >> std::countr_zero(uint64_t(size)));
  }
  if (misalignment & (size - 1)) {
    return std::nullopt;
  }
  check_size(layout.shape);
  return Array(Tensor{layout, std::make_shared<NumpyBuffer>(array)});
}

std::optional<Array> from_number(py::handle object) {
  if (PyFloat_Check(object.ptr())) {
    return Array::literal(PyFloat_AS_DOUBLE(object.ptr()), DType::Float64);
  }
  if (!PyLong_Check(object.ptr())) {
    return std::nullopt;
  }
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  require(!overflow, "it does not fit in int64");
  return Array::literal(value, PyBool_Check(object.ptr()) ? DType::Bool : DType::Int64);
}

// What has no fast path: lists, other libraries' arrays, and NumPy arrays that need a copy.
Value from_other(py::handle object) {
  const auto [normal, is_like_numpy, is_weak] =
      normalize(object).cast<std::tuple<py::object, bool, bool>>();
  const Array array =
      py::isinstance<Value>(normal) ? normal.cast<Value&>().array : view_numpy(normal).value();
  return {array.with_weakness(is_weak), is_like_numpy};
}

// What the object holds now, whether or not a trace is running.
Value read(py::handle object) {
  std::optional<Array> array = py::isinstance<py::array>(object)
                                   ? view_numpy(py::reinterpret_borrow<py::array>(object))
                                   : from_number(object);
  return array ? Value{std::move(*array), true} : from_other(object);
}

Value convert(py::handle object, Closures closures) {
  if (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_class.ptr()))) {
    const Value value = object.attr(value_attribute).cast<Value&>();
    const auto thread = value.differentiating_thread.lock();
    require_type(
        !thread || *thread == std::this_thread::get_id(),
        "it is being differentiated on another thread, and its gradient would be lost on this one");
    return value;
  }
  if (!current_closure || closures == Closures::Ignore || PyFloat_CheckExact(object.ptr()) ||
      PyLong_CheckExact(object.ptr())) {
    return read(object);
  }
  const py::object source = traced_number_class.attr("capture")(object);
  const bool is_traced_number = py::type::handle_of(source).is(traced_number_class);
  Value value = read(is_traced_number ? source.attr("value") : source);
  if (!value.array.is_traced() && (is_traced_number || !value.array.is_weak())) {
    value.array = current_closure->stand_in(source, value.array);
  }
  return value;
}

// In place, if the CPU can address the device's memory.
Tensor on_host(const Tensor& tensor) {
  if (&tensor.device() == &host()) {
    return tensor;
  }
  const py::gil_scoped_release released;
  const std::optional<Tensor> mapped = tensor.device().map(tensor);
  return mapped ? *mapped : transfer(tensor, host());
}

py::object contents_of(py::handle source) {
  return py::isinstance<py::array>(source) ? source.attr("tobytes")() : py::object(py::none());
}

void require_unchanged(py::handle source, const py::object& contents) {
  require(contents_of(source).equal(contents),
          "a NumPy array was written to after an op of the traced function had read it. The graph "
          "runs later and would see only the last contents; use a new array each time");
}

}  // namespace

Value from_python(py::handle object, const char* name, Closures closures) {
  try {
    return convert(object, closures);
  } catch (const Error& error) {
    fail(error.kind(), name, " cannot be used: ", error.what());
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError) &&
        !error.matches(PyExc_BufferError)) {
      throw;
    }
    fail(error.matches(PyExc_ValueError) ? ErrorKind::Value : ErrorKind::Type, name,
         " cannot be used: ", std::string(py::str(error.value())));
  }
}

Value with_thread(Value value) {
  if (Tape::any_tracks(value.array)) {
    value.differentiating_thread = Tape::recording_thread();
  }
  return value;
}

py::object to_python(const Value& value) {
  const Array& array = value.array;
  if (!array) {
    return py::none();
  }
  if (value.is_like_numpy && !array.is_traced() && !Tape::any_tracks(array) &&
      &array.tensor().device() == &host()) {
    return to_numpy(array.tensor());
  }
  return tensor_class(with_thread(value));
}

py::object to_numpy(const Tensor& tensor) {
  const Dims strides = tensor.strides.times(size_of(tensor.dtype));
  using Owner = std::shared_ptr<Buffer>;
  const py::capsule owner(new Owner(tensor.buffer), nullptr, [](PyObject* capsule) {
    delete static_cast<Owner*>(PyCapsule_GetPointer(capsule, nullptr));
  });
  py::array array(dtype_to_python(tensor.dtype), tensor.shape, strides, tensor.data(), owner);
  if (tensor.is_read_only()) {
    array.attr("setflags")(py::arg("write") = false);
  }
  return array;
}

DType dtype_from_python(py::handle dtype) {
  try {
    const py::dtype numpy_dtype =
        py::isinstance<py::str>(dtype) && py::str(name_of(DType::BFloat16)).equal(dtype)
            ? dtype_to_python(DType::BFloat16)
            : py::dtype::from_args(py::reinterpret_borrow<py::object>(dtype));
    if (const auto known = known_dtype(numpy_dtype); known && !dtype.is_none()) {
      return *known;
    }
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_ImportError)) {
      throw;
    }
  }
  fail(ErrorKind::Type,
       "dtype must be float32, float64, float16, bfloat16, int8, uint8, int32, int64 or bool, got ",
       std::string(py::repr(dtype)));
}

py::dtype dtype_to_python(DType dtype) {
  static py::handle known[kDTypeCount];
  py::handle& entry = known[static_cast<int>(dtype)];
  if (!entry) {
    if (dtype == DType::BFloat16) {
      py::module_::import("ml_dtypes");  // It teaches NumPy the name.
    }
    entry = py::dtype(name_of(dtype)).release();
  }
  return py::reinterpret_borrow<py::dtype>(entry);
}

py::tuple dims_to_python(const Dims& dims) {
  py::tuple result(dims.size());
  for (int index = 0; index < dims.size(); ++index) {
    result[index] = dims[index];
  }
  return result;
}

Closure::Closure(Trace& trace) : trace_(trace), outer_(std::exchange(current_closure, this)) {}

Closure::~Closure() {
  current_closure = outer_;
}

Array Closure::stand_in(py::handle source, const Array& current) {
  Known& known = known_[source.ptr()];
  if (known.stand_in) {
    require_unchanged(source, known.contents);
  } else {
    known = {trace_.add_input(current.type()).with_weakness(current.is_weak()),
             contents_of(source)};
    sources_.append(source);
  }
  return known.stand_in;
}

const py::list& Closure::sources() const {
  for (const auto& [source, known] : known_) {
    require_unchanged(source, known.contents);
  }
  return sources_;
}

void bind_arrays(py::module_& module) {
  const auto concrete = [](const Value& value) -> const Tensor& {
    require_type(
        !value.array.is_traced(), "this is a traced value of type ", value.array.type(),
        ", which has no contents yet, so Python can neither branch on it nor hand it to NumPy. "
        "Use gpuops.where, or return it from the compiled function");
    require_type(
        !Tape::any_tracks(value.array), "this is a traced value of type ", value.array.type(),
        ", whose gradient would be lost outside gpuops. Use gpuops.stop_gradient on it, or "
        "return it with has_aux=True");
    return value.array.tensor();
  };
  py::class_<Value>(module, "Value")
      .def_property_readonly("shape",
                             [](const Value& value) { return dims_to_python(value.array.shape()); })
      .def_property_readonly(
          "dtype", [](const Value& value) { return dtype_to_python(value.array.dtype()); })
      .def_property_readonly("dtype_name",
                             [](const Value& value) { return name_of(value.array.dtype()); })
      .def_property_readonly(
          "device",
          [](const Value& value) {
            return (value.array.is_traced() ? host() : value.array.tensor().device()).name();
          })
      .def_property_readonly("is_traced",
                             [](const Value& value) {
                               return value.array.is_traced() || Tape::any_tracks(value.array);
                             })
      .def_readonly("is_like_numpy", &Value::is_like_numpy)
      .def("numpy", [=](const Value& value) { return to_numpy(on_host(concrete(value))); })
      .def("readable", [=](const Value& value) {
        concrete(value);
        return value;
      });

  module.def("register_package",
             [](py::object tensor, py::object traced_number, py::object normalizer) {
               tensor_class = tensor.release();
               traced_number_class = traced_number.release();
               normalize = normalizer.release();
               value_attribute = PyUnicode_InternFromString("_value");
             });
}

}  // namespace gpuops::bindings
