// Runs a kernel's blocks on the host, each lane as a thread of its own that gives way at barriers.
//
// Between two barriers the lanes run one after another, in rising and falling order by turns. So a
// missing barrier gives a wrong result every time, and not just now and then. Scratch memory starts
// as NaN, and lanes that disagree about a barrier are an error.
#pragma once

#include <ucontext.h>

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
    resume(nth(0), true);
    // If one lane meets no barrier, none may, and the others need no stacks of their own.
    is_direct_ = finished_ == 1;
    for (int count = 1; count < kLanes; ++count) {
      if (is_direct_) {
        lane_.index = nth(count);
        (*kernel_)(&lane_);
      } else {
        resume(nth(count), true);
      }
    }
    for (bool is_falling = is_falling_; finished_ == 0;) {
      is_falling = !is_falling;
      for (int count = 0; count < kLanes; ++count) {
        resume(is_falling ? kLanes - 1 - count : count, false);
      }
    }
    if (std::exchange(has_diverged_, false) || (!is_direct_ && finished_ != kLanes)) {
      throw std::runtime_error("some lanes of a block met a barrier that others did not");
    }
  }

  int nth(int count) const { return is_falling_ ? kLanes - 1 - count : count; }

  void resume(int index, bool is_new) {
    ucontext_t& context = contexts_[index];
    if (is_new) {
      getcontext(&context);
      context.uc_stack = {.ss_sp = &stacks_[index * kStackBytes], .ss_size = kStackBytes};
      context.uc_link = &scheduler_;
      makecontext(&context, start, 0);
    }
    lane_.index = index;
    swapcontext(&scheduler_, &context);
  }

  static void start() {
    Block& self = instance();
    (*self.kernel_)(&self.lane_);
    ++self.finished_;
  }

  static void wait() {
    Block& self = instance();
    if (self.is_direct_) {
      self.has_diverged_ = true;
    } else {
      swapcontext(&self.contexts_[self.lane_.index], &self.scheduler_);
    }
  }

  alignas(16) char scratch_[16 << 10];
  std::unique_ptr<char[]> stacks_{new char[kLanes * kStackBytes]};
  ucontext_t contexts_[kLanes];
  ucontext_t scheduler_;
  HostLane lane_{0, 0, scratch_, wait};
  const Kernel* kernel_ = nullptr;
  int finished_ = 0;
  bool is_direct_ = false;
  bool is_falling_ = false;
  bool has_diverged_ = false;
};

}  // namespace host_lanes
