#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "core/error.h"
#include "core/layout.h"

namespace gpuops {

// Collects named values, as a compact cache key or as text for people. An op lists its attributes
// once and so gets both.
class Description {
 public:
  enum class Style { Key, Text };

  explicit Description(Style style) : style_(style) { contents_.reserve(512); }

  template <class Value>
  Description& add(const char* name, const Value& value) {
    if (style_ == Style::Key) {
      encode(value);
    } else {
      contents_ += text(contents_.empty() ? "" : ", ", name, '=', value);
    }
    return *this;
  }

  // For what a plan depends on, but a problem in a tuning file is not named by.
  template <class Value>
  Description& add_to_key(const char* name, const Value& value) {
    return style_ == Style::Key ? add(name, value) : *this;
  }

  const std::string& str() const { return contents_; }

 private:
  template <class Value>
    requires std::is_arithmetic_v<Value> || std::is_enum_v<Value>
  void encode(Value value) {
    contents_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void encode(std::string_view value) { contents_.append(value).push_back('\0'); }

  void encode(const Dims& dims) {
    contents_.push_back(static_cast<char>(dims.size()));
    contents_.append(reinterpret_cast<const char*>(dims.begin()), dims.size() * sizeof(int64_t));
  }

  void encode(const TensorType& type) {
    encode(type.dtype);
    encode(type.shape);
  }

  Style style_;
  std::string contents_;
};

}  // namespace gpuops
