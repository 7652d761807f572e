#include <map>
#include <mutex>

#include "double.h"

namespace {

std::mutex mutex;
std::map<std::string, long>& counts = *new std::map<std::string, long>;

}  // namespace

long test_double::count(const std::string& name, long change) {
  std::lock_guard lock(mutex);
  return counts[name] += change;
}

extern "C" long metal_double_count(const char* name, long change) {
  return test_double::count(name, change);
}
