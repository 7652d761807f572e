#include "backends/cpu/threads.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <utility>

#include "core/dims.h"
#include "core/error.h"
#include "core/settings.h"

#ifndef _WIN32
#include <pthread.h>
#endif
#ifdef __linux__
#include <sched.h>
#endif
#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace gpuops::cpu {
namespace {

constexpr int kMostThreads = 1024;

void relax() {
#if defined(__x86_64__) || defined(_M_X64)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until `done()`, for about as long as the gap between two ops of a Python loop. Waking a
// sleeping thread costs more than many an op.
template <class Done>
bool spin_until(const Done& done) {
  using Clock = std::chrono::steady_clock;
  if (done()) {
    return true;
  }
  const auto deadline = Clock::now() + std::chrono::microseconds(200);
  do {
    for (int spin = 0; spin < 64; ++spin) {
      if (done()) {
        return true;
      }
      relax();
    }
  } while (Clock::now() < deadline);
  return false;
}

std::atomic<bool> is_forked{false};

class Pool {
 public:
  std::atomic<StartTeam> start_team{nullptr};
  // False if the pool is busy.
  bool try_run(int64_t count, const void* context, void (*run)(const void*, int64_t)) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) {
      return false;
    }
    const StartTeam start = start_team;
    const auto wanted = static_cast<int>(std::min<int64_t>(thread_count(), count));
    const int threads = start ? wanted : grow_to(wanted);
    job_ = {context, run, threads};
    for (int thread = 0; thread < threads; ++thread) {
      const Range range = split(count, threads, thread);
      shares_[thread].next.store(range.begin, std::memory_order_relaxed);
      shares_[thread].end = range.end;
    }
    start ? run_on_team(start) : run_on_workers();
    const std::exception_ptr error = std::exchange(error_, nullptr);
    if (error) {
      has_failed_ = false;
    }
    is_busy_.store(false, std::memory_order_release);
    if (error) {
      std::rethrow_exception(error);
    }
    return true;
  }

 private:
  struct Job {
    const void* context;
    void (*run)(const void*, int64_t);
    int threads;
  };

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void run_on_workers() {
    open_job_ = ++last_job_;
    if (sleepers_ > 0) {
      std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    work(0);
    // A worker that has not arrived by now is not waited for.
    open_job_ = 0;
    wait_for_helpers();
  }

  // Only the caller's thread hears of an interrupt, so it goes on listening.
  void wait_for_helpers() {
    while (!spin_until([&] { return working_ == 0; })) {
      attempt(0, [] { note_progress(kLongestTask); });
      std::this_thread::yield();
    }
  }

  // The team always has its full size, since OpenMP would end the threads that it is not asked for.
  void run_on_team(StartTeam start) {
    arrivals_ = 0;
    leader_ = std::this_thread::get_id();
    const auto join = [](void* pool) {
      Pool& self = *static_cast<Pool*>(pool);
      if (std::this_thread::get_id() == self.leader_) {
        self.work(0);
        self.wait_for_helpers();
      } else if (const int thread = ++self.arrivals_; thread < self.job_.threads) {
        ++self.working_;
        self.work(thread);
        --self.working_;
      }
    };
    start(join, this, static_cast<unsigned>(thread_count()), 0);
  }

  // Returns how many threads there are, the caller included. The system may refuse more.
  int grow_to(int threads) {
    try {
      for (; started_ < threads; ++started_) {
        std::thread(&Pool::serve, this, started_).detach();
      }
    } catch (const std::exception&) {
      return started_;
    }
    return threads;
  }

  // Each thread starts with a share of its own, which keeps its cache warm from one job to the
  // next, and then helps with the others'.
  void work(int thread) {
    attempt(thread, [&] {
      for (int turn = 0; turn < job_.threads; ++turn) {
        Share& share = shares_[(thread + turn) % job_.threads];
        for (int64_t task; share.next < share.end && (task = share.next++) < share.end;) {
          job_.run(job_.context, task);
        }
      }
    });
  }

  // A failure ends the job on every thread. The caller's own may be Ctrl-C, and is never dropped.
  template <class Body>
  void attempt(int thread, const Body& body) {
    const AbandonWhen abandon(has_failed_);
    try {
      body();
    } catch (const Abandoned&) {
    } catch (...) {
      std::lock_guard lock(mutex_);
      if (!has_failed_.exchange(true) || thread == 0) {
        error_ = std::current_exception();
      }
    }
  }

  void serve(int thread) {
    uint64_t seen = 0;
    uint64_t job = 0;
    const auto has_new_job = [&] { return (job = open_job_) != 0 && job != seen; };
    for (;;) {
      if (!spin_until(has_new_job)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        // Even if that job is over when this thread wakes, it is then ready for the next.
        if (!has_new_job()) {
          wake_.wait(lock);
        }
        --sleepers_;
        continue;
      }
      seen = job;
      ++working_;
      if (open_job_ == job && thread < job_.threads) {
        work(thread);
      }
      --working_;
    }
  }

  alignas(64) std::atomic<bool> is_busy_{false};
  int started_ = 1;
  std::thread::id leader_;
  std::atomic<int> arrivals_{0};
  uint64_t last_job_ = 0;
  alignas(64) std::atomic<uint64_t> open_job_{0};
  Job job_{};
  alignas(64) std::atomic<int> working_{0};
  alignas(64) std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<bool> has_failed_{false};
  std::exception_ptr error_;
  std::array<Share, kMostThreads> shares_{};
};

// Never destroyed: its workers outlive everything. They do not exist in a child of `fork`, which
// abandons the pool, whatever state it was in, for a new one.
Pool* pool = new Pool;

#ifndef _WIN32
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] {
  pool = new Pool;
  is_forked = true;
});
#endif

int64_t usable_processors() {
  int64_t count = std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    count = CPU_COUNT(&allowed);
  }
  if (int64_t quota, period; std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    count = std::min(count, ceil_div(quota, period));
  }
#endif
  return count;
}

int default_thread_count() {
  const char* variable = std::getenv("OMP_NUM_THREADS");
  const int64_t asked = variable ? std::strtoll(variable, nullptr, 10) : 0;
  const int64_t count = asked > 0 ? std::min(asked, usable_processors()) : usable_processors();
  return static_cast<int>(std::clamp<int64_t>(count, 1, kMostThreads));
}

std::atomic<int> configured_threads{0};

}  // namespace

int thread_count() {
  if (configured_threads.load(std::memory_order_relaxed) == 0) {
    configured_threads = default_thread_count();
  }
  return configured_threads.load(std::memory_order_relaxed);
}

void set_thread_count(int64_t count) {
  require(count >= 1 && count <= kMostThreads, "n must be from 1 to ", kMostThreads, ", got ",
          count);
  if (configured_threads.exchange(static_cast<int>(count)) != count) {
    invalidate_plans();
  }
}

void use_openmp(StartTeam start_team) {
  pool->start_team = is_forked ? nullptr : start_team;
}

int64_t threads_for(double work) {
  constexpr double kLeastWorkPerThread = 8192;  // A few microseconds.
  return static_cast<int64_t>(std::clamp<double>(work / kLeastWorkPerThread, 1, thread_count()));
}

Cuts::Cuts(int64_t count, double work) : count_(count) {
  const int64_t threads = threads_for(work);
  tapers_ = threads > 1 && threads_for(work / 16) == threads && count >= 4 * threads &&
            work <= 2 * kLongestTask * double(threads);
  const int64_t wanted = threads == 1 ? 1 : threads * (threads_for(work / 4) == threads ? 4 : 1);
  constexpr double kMostRounds = 1 << 12;
  const auto rounds = static_cast<int64_t>(
      work <= kLongestTask ? 1 : std::min(work / kLongestTask / double(wanted) + 1, kMostRounds));
  shares_ = tapers_ ? threads : std::min(wanted * rounds, count);
}

Range Cuts::operator[](int64_t task) const {
  if (!tapers_) {
    return split(count_, shares_, task);
  }
  constexpr int64_t kStarts[kTaperedTasks + 1] = {0, 12, 20, 25, 28, 30, 31, 32};
  const Range share = split(count_, shares_, task / kTaperedTasks);
  const auto start = [&](int64_t index) {
    return share.begin + share.size() * kStarts[index] / kStarts[kTaperedTasks];
  };
  return {start(task % kTaperedTasks), start(task % kTaperedTasks + 1)};
}

void run_tasks(int64_t count, const void* context, void (*run)(const void*, int64_t)) {
  if (count < 2 || thread_count() == 1 || !pool->try_run(count, context, run)) {
    for (int64_t task = 0; task < count; ++task) {
      run(context, task);
    }
  }
}

}  // namespace gpuops::cpu
