// The thread pool.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/interrupt.h"

namespace gpuops::cpu {

// By default OMP_NUM_THREADS, within the processors and the CPU quota that the process may use.
int thread_count();
void set_thread_count(int64_t count);

// Makes jobs run on an OpenMP library's threads instead of our own, by way of its `GOMP_parallel`.
// A child of `fork`, in which that would hang, goes back to threads of its own.
using StartTeam = void (*)(void (*work)(void*), void* argument, unsigned threads, unsigned flags);
void use_openmp(StartTeam start_team);

// How many threads are worth waking for `work`, counted in vector instructions.
int64_t threads_for(double work);

void run_tasks(int64_t count, const void* context, void (*run)(const void*, int64_t));

// Calls `task(index)` for each index below `count`, and returns when all are done. If the pool is
// busy, with another caller or with the task that this is called from, the caller does them all.
// So a result may depend on how work is cut into tasks, but never on who runs them.
template <class Task>
void parallel_for(int64_t count, const Task& task) {
  if (count == 1) {
    task(int64_t{0});
    return;
  }
  run_tasks(count, &task, [](const void* context, int64_t index) {
    (*static_cast<const Task*>(context))(index);
  });
}

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

// Part `index` of `total` cut into `parts` nearly equal parts.
inline Range split(int64_t total, int64_t parts, int64_t index) {
  return {total * index / parts, total * (index + 1) / parts};
}

// Work is cut into tasks of at most this size, some 10 ms, so that it can be interrupted.
inline constexpr double kLongestTask = 1 << 24;

// Cuts `count` items, which take `work` in all, into tasks. Spare ones let a thread that starts
// late or runs slowly hand work to the others.
class Cuts {
 public:
  Cuts(int64_t count, double work);

  int64_t tasks() const { return shares_ * (tapers_ ? kTaperedTasks : 1); }
  Range operator[](int64_t task) const;  // May be empty.

 private:
  static constexpr int64_t kTaperedTasks = 7;

  int64_t count_;
  int64_t shares_;
  bool tapers_;  // Whether each share is cut again, ever finer, so that none is long waited for.
};

// Calls `task(range)` on ranges that together cover the items.
template <class Task>
void parallel_ranges(int64_t count, double work, const Task& task) {
  const Cuts cuts(count, work);
  parallel_for(cuts.tasks(), [&](int64_t index) {
    if (const Range range = cuts[index]; range.size() > 0) {
      note_progress(work * double(range.size()) / double(count));
      task(range);
    }
  });
}

}  // namespace gpuops::cpu
