// What the parts of the test double share.
//
// The double stands in for Metal and MPS on Linux. It does what Apple's documentation says, refuses
// what that forbids, and has the faults that have been reported in the real frameworks.
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

namespace test_double {

// Where the real frameworks would abort the process or go silently wrong.
inline void check(bool condition, const std::string& rule) {
  if (!condition) {
    throw std::logic_error("the Metal double refuses: " + rule);
  }
}

// Changes a counter, and returns it. Tests do the same through `metal_double_count`, both to watch
// the double and to steer it. Each class has a counter of its live objects.
long count(const std::string& name, long change = 1);

}  // namespace test_double
