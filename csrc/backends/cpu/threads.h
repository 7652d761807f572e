// The thread pool.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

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

// Calls `task(range)` on ranges that together cover `count` items, which take `work` in all.
template <class Task>
void parallel_ranges(int64_t count, double work, const Task& task) {
  const int64_t threads = threads_for(work);
  const auto run = [&](Range range) {
    note_progress(work * double(range.size()) / double(count));
    task(range);
  };
  // Spare tasks let a thread that starts late or runs slowly hand work to the others. The last of
  // each thread's share are the shortest, so that none waits long at the end.
  static constexpr int64_t kStarts[] = {0, 12, 20, 25, 28, 30, 31, 32};
  constexpr int64_t kTapered = std::ssize(kStarts) - 1;
  if (threads > 1 && threads_for(work / 16) == threads && count >= 4 * threads &&
      work <= 2 * kLongestTask * double(threads)) {
    return parallel_for(threads * kTapered, [&](int64_t part) {
      const Range share = split(count, threads, part / kTapered);
      const auto start = [&](int64_t index) {
        return share.begin + share.size() * kStarts[index] / kStarts[kTapered];
      };
      if (const Range range{start(part % kTapered), start(part % kTapered + 1)}; range.size() > 0) {
        run(range);
      }
    });
  }
  const int64_t wanted = threads == 1 ? 1 : threads * (threads_for(work / 4) == threads ? 4 : 1);
  constexpr double kMostRounds = 1 << 12;
  const auto rounds = static_cast<int64_t>(
      work <= kLongestTask ? 1 : std::min(work / kLongestTask / double(wanted) + 1, kMostRounds));
  const int64_t parts = std::min(wanted * rounds, count);
  parallel_for(parts, [&](int64_t part) { run(split(count, parts, part)); });
}

}  // namespace gpuops::cpu
