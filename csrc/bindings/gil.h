// Letting go of the GIL and taking it back, safely even while the interpreter exits.
#pragma once

#include <Python.h>

#include <chrono>
#include <thread>

namespace gpuops::bindings {

// Before 3.14, Python ends a daemon thread that asks for the GIL during exit by unwinding its
// stack, which aborts the process if that passes a destructor. Such a thread waits here instead.
template <class Take>
auto take_gil(Take take) noexcept {
  try {
    return take();
  } catch (...) {
    for (;;) {
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }
}

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    take_gil([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

}  // namespace gpuops::bindings
