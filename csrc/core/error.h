// The errors that a call can end in. The bindings map each kind to a Python exception.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gpuops {

enum class ErrorKind {
  Value,        // A bad shape or value.
  Type,         // A bad type.
  Unsupported,  // A valid call that the device cannot do.
  Device,       // A missing or failing device.
  Memory,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

  // This error with the name of the public op in front. Checks speak only of arguments, so that
  // ops can be built from each other; the first name that is given stays.
  Error in(std::string_view op) const {
    if (named_ || op.empty()) {
      return *this;
    }
    Error named(kind_, std::string(op) + ": " + what());
    named.named_ = true;
    return named;
  }

 private:
  ErrorKind kind_;
  bool named_ = false;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    fail(ErrorKind::Value, parts...);
  }
}

template <class... Parts>
void require_type(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    fail(ErrorKind::Type, parts...);
  }
}

}  // namespace gpuops
