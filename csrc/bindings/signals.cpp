// Runs Python's signal handlers during a long call, so that Ctrl-C ends it.
#include "backends/cpu/interrupt.h"
#include "bindings/arrays.h"
#include "core/donation.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace gpuops::bindings {
namespace {

using Clock = std::chrono::steady_clock;

// Taking the GIL from a busy thread takes 5 ms.
constexpr std::chrono::milliseconds kTimeBetweenChecks{100};

unsigned long main_thread;  // The only one on which Python runs handlers.
Clock::time_point next_check;

void run_signal_handlers() {
  if (PyThread_get_thread_ident() != main_thread || Overwriting::is_under_way ||
      Clock::now() < next_check) {
    return;
  }
  const py::gil_scoped_acquire held;
  next_check = Clock::now() + kTimeBetweenChecks;
  if (PyErr_CheckSignals() != 0) {
    throw py::error_already_set();
  }
}

}  // namespace

void watch_signals() {
  main_thread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
#endif
  cpu::check_for_interrupt = run_signal_handlers;
}

}  // namespace gpuops::bindings
