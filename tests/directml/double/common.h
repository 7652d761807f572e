// A test double of DirectML: it enforces the rules in Microsoft's documentation, and computes in
// double precision. Where the documentation promises nothing, it does the least helpful thing.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#define DML_TARGET_VERSION 0x5000
#define _Maybenull_
// clang-format off
#include <wsl/winadapter.h>
#include <DirectML.h>
#include <dxcore_interface.h>
// clang-format on

#define EXPORT extern "C" __attribute__((visibility("default")))

inline void rule(bool holds, const char* statement) {
  if (!holds) {
    throw std::invalid_argument(statement);
  }
}

// From the environment variable DOUBLE_<name>.
std::string setting(const char* name, const char* otherwise = "");
// From DOUBLE_FEATURE_LEVEL. Whatever it is, operators take only the types of level 5.0.
int feature_level();
// Whether calls are to be altered on their way in, as if the caller had this fault.
bool is_planted(const char* fault);
// For tests to read.
void count_event(const char* name);

// Not zero, and NaN as a float of any size.
inline constexpr std::byte kGarbage{0xff};
