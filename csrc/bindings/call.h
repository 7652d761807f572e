// Binds a C++ op function: converts its arguments by their C++ types, names the op and the argument
// in every error, frees the GIL, and returns NumPy arrays or Tensors as the arguments were.
#pragma once

#include <functional>

#include "bindings/arrays.h"
#include "ops/window.h"

namespace gpuops::bindings {

// An array argument that may be None.
struct Optional : Array {};

class Call {
 public:
  void read(py::handle object, const char* name, Array& array);
  void read(py::handle object, const char* name, Optional& array);
  void read(py::handle object, const char* name, int64_t& integer);
  void read(py::handle object, const char* name, double& real);
  void read(py::handle object, const char* name, bool& flag);
  void read(py::handle object, const char* name, std::string& string);
  void read(py::handle object, const char* name, DType& dtype);
  // From one integer or a sequence of them.
  void read(py::handle object, const char* name, Dims& dims);
  void read(py::handle object, const char* name, ops::Padding& padding);

  template <class T>
  void read(py::handle object, const char* name, std::optional<T>& optional) {
    if (!object.is_none()) {
      read(object, name, optional.emplace());
    }
  }

  template <class T>
  void read(py::handle object, const char* name, std::vector<T>& items) {
    if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) {
      refuse(object, name, "a list or a tuple");
    }
    for (py::handle item : object) {
      read(item, name, items.emplace_back());
    }
  }

  // Handing the GIL over costs more than a small op does.
  bool is_long() const { return elements_ > 4096 && !Trace::current(); }

  py::object result(const Array& array) const { return to_python({array, is_like_numpy_}); }
  py::object result(const Arrays& arrays) const;

 private:
  [[noreturn]] static void refuse(py::handle object, const char* name, const char* expected);

  bool is_like_numpy_ = true;
  int64_t elements_ = 0;
};

// Runs `body`, and puts the op's name in front of its errors.
template <class Body>
auto naming_errors(std::string_view op, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw error.in(op);
  }
}

template <class>
using Handle = py::handle;

template <class Function, class Result, class... Parameters>
void define_op(py::module_& module, const char* op,
               std::array<const char*, sizeof...(Parameters)> names, Function function,
               std::function<Result(Parameters...)>*) {
  module.def(op, [=](Handle<Parameters>... objects) {
    return naming_errors(op, [&] {
      Call call;
      std::tuple<std::decay_t<Parameters>...> arguments;
      auto name = names.begin();
      std::apply([&](auto&... argument) { (call.read(objects, *name++, argument), ...); },
                 arguments);
      std::optional<py::gil_scoped_release> released;
      if (call.is_long()) {
        released.emplace();
      }
      const Result result = std::apply(function, std::move(arguments));
      released.reset();
      return call.result(result);
    });
  });
}

// `names` are those of the function's parameters, as users know them.
template <size_t Count, class Function>
void define_op(py::module_& module, const char* op, const char* const (&names)[Count],
               Function function) {
  define_op(module, op, std::to_array(names), function,
            static_cast<decltype(std::function{function})*>(nullptr));
}

}  // namespace gpuops::bindings
