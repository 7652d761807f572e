#include "backends/cpu/interrupt.h"

namespace gpuops::cpu {
namespace {

constexpr double kWorkBetweenChecks = 1 << 20;  // Under a millisecond.
constexpr double kLeastWork = 64;

thread_local double unchecked_work = 0;
thread_local const std::atomic<bool>* is_abandoned = nullptr;

}  // namespace

void note_progress(double work) {
  double& unchecked = unchecked_work;
  unchecked += work + kLeastWork;
  if (unchecked < kWorkBetweenChecks) [[likely]] {
    return;
  }
  unchecked = 0;
  if (is_abandoned && *is_abandoned) {
    throw Abandoned();
  }
  check_for_interrupt();
}

AbandonWhen::AbandonWhen(const std::atomic<bool>& flag) {
  is_abandoned = &flag;
}

AbandonWhen::~AbandonWhen() {
  is_abandoned = nullptr;
}

}  // namespace gpuops::cpu
