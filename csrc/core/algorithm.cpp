#include "core/algorithm.h"

#include "core/mutex.h"
#include "core/settings.h"

namespace gpuops {

const char* name_of(AlgorithmKind kind) {
  constexpr const char* names[] = {"conv_forward", "conv_backward_data", "conv_backward_filter",
                                   "rnn", "ctc_loss"};
  return names[static_cast<int>(kind)];
}

namespace tuning {
namespace {

ForkSafeMutex mutex;
Table& table = *new Table;  // Never destroyed: other threads may still run when the process exits.

}  // namespace

std::optional<std::string> find(const std::string& device, const std::string& problem) {
  std::lock_guard lock(mutex);
  const auto found = table.find({device, problem});
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

bool is_empty() {
  std::lock_guard lock(mutex);
  return table.empty();
}

void record(const Table& entries) {
  std::lock_guard lock(mutex);
  for (const auto& [key, algorithm] : entries) {
    table[key] = algorithm;
  }
  invalidate_plans();
}

Table snapshot() {
  std::lock_guard lock(mutex);
  return table;
}

void clear() {
  std::lock_guard lock(mutex);
  table.clear();
  invalidate_plans();
}

}  // namespace tuning
}  // namespace gpuops
