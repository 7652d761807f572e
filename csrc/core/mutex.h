#pragma once

#include <mutex>

namespace gpuops {

// A mutex that a child of `fork` never inherits locked. Code that holds one must take no other
// lock, so what a cache evicts is destroyed after the lock is released.
class ForkSafeMutex {
 public:
  ForkSafeMutex();

  void lock() { mutex_->lock(); }
  void unlock() { mutex_->unlock(); }

 private:
  std::mutex* mutex_;
};

}  // namespace gpuops
