#include "bindings/call.h"

namespace gpuops::bindings {
namespace {

bool is_sequence(py::handle object) {
  if (py::isinstance<py::array>(object)) {
    return py::reinterpret_borrow<py::array>(object).ndim() > 0;
  }
  return PySequence_Check(object.ptr()) && !PyUnicode_Check(object.ptr()) &&
         !PyBytes_Check(object.ptr());
}

}  // namespace

void Call::refuse(py::handle object, const char* name, const char* expected) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) {
    throw py::error_already_set();  // Ctrl-C is no fault of the argument.
  }
  PyErr_Clear();
  const std::string shown = py::module_::import("reprlib").attr("repr")(object).cast<std::string>();
  fail(ErrorKind::Type, name, " must be ", expected, ", got ", shown);
}

void Call::read(py::handle object, const char* name, Array& array) {
  Value value = from_python(object, name);
  is_like_numpy_ = is_like_numpy_ && value.is_like_numpy;
  elements_ += value.array.size();
  array = std::move(value.array);
}

void Call::read(py::handle object, const char* name, Optional& array) {
  if (!object.is_none()) {
    read(object, name, static_cast<Array&>(array));
  }
}

void Call::read(py::handle object, const char* name, int64_t& integer) {
  int overflow = 0;
  integer = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  require(!overflow, name, " does not fit in int64");
  if (integer == -1 && PyErr_Occurred()) {
    refuse(object, name, "an integer");
  }
}

void Call::read(py::handle object, const char* name, double& real) {
  real = PyFloat_AsDouble(object.ptr());
  if (real == -1 && PyErr_Occurred()) {
    refuse(object, name, "a number");
  }
}

void Call::read(py::handle object, const char* name, bool& flag) {
  const int truth = PyNumber_Check(object.ptr()) ? PyObject_IsTrue(object.ptr()) : -1;
  if (truth < 0) {
    refuse(object, name, "True or False");
  }
  flag = truth;
}

void Call::read(py::handle object, const char* name, std::string& string) {
  Py_ssize_t size = 0;
  const char* characters = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (!characters) {
    refuse(object, name, "a string");
  }
  string.assign(characters, size);
}

void Call::read(py::handle object, const char*, DType& dtype) {
  dtype = dtype_from_python(object);
}

void Call::read(py::handle object, const char* name, Dims& dims) {
  const auto append = [&](py::handle item) {
    require(dims.size() < kMaxRank, name, " must have at most ", kMaxRank, " entries");
    dims.push_back(0);
    read(item, name, dims.back());
  };
  if (PyLong_Check(object.ptr()) || !is_sequence(object)) {
    append(object);
    return;
  }
  for (py::handle item : object) {
    append(item);
  }
}

void Call::read(py::handle object, const char* name, ops::Padding& padding) {
  if (PyUnicode_Check(object.ptr())) {
    std::string mode;
    read(object, name, mode);
    require(mode == "same" || mode == "valid", name, " must be 'same', 'valid' or numbers, got '",
            mode, "'");
    padding.same = mode == "same";
    return;
  }
  padding.before = padding.after = {};
  for (py::handle axis : is_sequence(object) ? py::reinterpret_borrow<py::object>(object)
                                             : py::object(py::make_tuple(object))) {
    require(padding.before.size() < kMaxRank, name, " must have at most ", kMaxRank, " entries");
    Dims pair;
    read(axis, name, pair);
    require(pair.size() == 1 || pair.size() == 2, name,
            " must give an integer or a (start, end) pair for each axis, got ", pair);
    padding.before.push_back(pair[0]);
    padding.after.push_back(pair.back());
  }
}

py::object Call::result(const Arrays& arrays) const {
  py::tuple results(arrays.size());
  for (size_t index = 0; index < arrays.size(); ++index) {
    results[index] = result(arrays[index]);
  }
  return results;
}

}  // namespace gpuops::bindings
