// Giving up a long call: on Ctrl-C, or because another of its threads has failed.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpuops::cpu {

// Set by the bindings. Any thread may call it, and it throws if that thread's call is to end.
inline void (*check_for_interrupt)() = [] {};

// Kernels call this as they go, with no lock held. It throws if the call is to be given up. `work`
// is roughly the vector instructions since the last time, and spares most calls any check.
void note_progress(double work);

// Thrown in the other threads of a job that has failed.
struct Abandoned {};

// While this lives, `note_progress` on this thread throws Abandoned once the flag is set.
class AbandonWhen {
 public:
  explicit AbandonWhen(const std::atomic<bool>& flag);
  AbandonWhen(const AbandonWhen&) = delete;
  ~AbandonWhen();
};

}  // namespace gpuops::cpu
