#include "core/mutex.h"

#include <array>
#include <atomic>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace gpuops {
namespace {

// All instances share a fixed set of mutexes, which `fork` takes before it copies the process.
struct alignas(64) Stripe {
  std::mutex mutex;
};
std::array<Stripe, 16> stripes;
std::atomic<size_t> next_stripe;

#ifndef _WIN32
void lock_all() {
  for (Stripe& stripe : stripes) {
    stripe.mutex.lock();
  }
}

void unlock_all() {
  for (Stripe& stripe : stripes) {
    stripe.mutex.unlock();
  }
}

[[maybe_unused]] const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);
#endif

}  // namespace

ForkSafeMutex::ForkSafeMutex() : mutex_(&stripes[next_stripe++ % stripes.size()].mutex) {}

}  // namespace gpuops
