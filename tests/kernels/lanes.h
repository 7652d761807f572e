// Runs a kernel's blocks on the host, each lane as a thread of its own that gives way at barriers.
//
// Between two barriers the lanes run one after another, in rising and falling order by turns. So a
// missing barrier gives a wrong result every time, and not just now and then. Scratch memory starts
// as NaN, and lanes that disagree about a barrier are an error.
#pragma once

#if _FORTIFY_SOURCE
#error "A fortified longjmp cannot switch stacks; compile with -U_FORTIFY_SOURCE"
#endif

#include <setjmp.h>
#include <ucontext.h>

#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>

namespace host_lanes {

// As in dialect.h.
struct HostLane {
  int index;
  long long block;
  char* scratch;
  void (*wait)();
};

class Block {
 public:
  static constexpr int kLanes = 256;
  using Kernel = std::function<void(const HostLane*)>;

  // One call at a time.
  static void run(long long blocks, const Kernel& kernel) {
    Block& self = instance();
    self.kernel_ = &kernel;
    for (self.lane_.block = 0; self.lane_.block < blocks; ++self.lane_.block) {
      self.run_one();
    }
  }

 private:
  static constexpr size_t kStackBytes = 64 << 10;

  static Block& instance() {
    static Block& block = *new Block;
    return block;
  }

  void run_one() {
    std::memset(scratch_, 0xff, sizeof scratch_);
    finished_ = 0;
    is_direct_ = false;
    is_falling_ = !is_falling_;
    resume(nth(0));
    // If one lane meets no barrier, none may, and the others need no stacks of their own.
    is_direct_ = finished_ == 1;
    for (int count = 1; count < kLanes; ++count) {
      if (is_direct_) {
        lane_.index = nth(count);
        (*kernel_)(&lane_);
      } else {
        resume(nth(count));
      }
    }
    for (bool is_falling = is_falling_; finished_ == 0;) {
      is_falling = !is_falling;
      for (int count = 0; count < kLanes; ++count) {
        resume(is_falling ? kLanes - 1 - count : count);
      }
    }
    if (std::exchange(has_diverged_, false) || (!is_direct_ && finished_ != kLanes)) {
      has_thread_ = {};
      throw std::runtime_error("some lanes of a block met a barrier that others did not");
    }
  }

  int nth(int count) const { return is_falling_ ? kLanes - 1 - count : count; }

  // A lane keeps its thread from block to block. Jumps switch between them, since `swapcontext`
  // makes a system call each time.
  void resume(int index) {
    lane_.index = index;
    if (_setjmp(scheduler_)) {
      return;
    }
    if (std::exchange(has_thread_[index], true)) {
      _longjmp(threads_[index], 1);
    }
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = &stacks_[index * kStackBytes], .ss_size = kStackBytes};
    makecontext(&context, start, 0);
    setcontext(&context);
  }

  void give_way() {
    if (!_setjmp(threads_[lane_.index])) {
      _longjmp(scheduler_, 1);
    }
  }

  static void start() {
    for (Block& self = instance();; self.give_way()) {
      (*self.kernel_)(&self.lane_);
      ++self.finished_;
    }
  }

  static void wait() {
    Block& self = instance();
    if (self.is_direct_) {
      self.has_diverged_ = true;
    } else {
      self.give_way();
    }
  }

  alignas(16) char scratch_[16 << 10];
  std::unique_ptr<char[]> stacks_{new char[kLanes * kStackBytes]};
  std::array<bool, kLanes> has_thread_ = {};
  jmp_buf threads_[kLanes];
  jmp_buf scheduler_;
  HostLane lane_{0, 0, scratch_, wait};
  const Kernel* kernel_ = nullptr;
  int finished_ = 0;
  bool is_direct_ = false;
  bool is_falling_ = false;
  bool has_diverged_ = false;
};

}  // namespace host_lanes
