// Ops on positions: counting, checking, gathering and scattering.
#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

// 0, 1, 2, ... in row-major order, as int64.
struct Iota final : Op {
  std::string_view name() const override { return "iota"; }
};

struct AlongAxis : Op {
  explicit AlongAxis(int axis) : axis(axis) {}
  void describe(Description& description) const override { description.add("axis", axis); }

  int axis;
};

// Of (x, indices). The indices are a vector of int64, and known to be in range.
struct Gather final : AlongAxis {
  using AlongAxis::AlongAxis;
  std::string_view name() const override { return "take"; }
  std::optional<Arrays> gradient(const Backward& use) const override;
  bool computes() const override { return false; }
};

// The transpose of Gather: adds each slice of the first input into zeros, where its index says.
struct Scatter final : AlongAxis {
  using AlongAxis::AlongAxis;
  std::string_view name() const override { return "take_grad"; }
  std::optional<Arrays> gradient(const Backward& use) const override;
};

// What the integers in one argument of one op may be.
struct Bounds {
  const char* op;
  const char* argument;
  int64_t lowest;
  int64_t highest;
  std::optional<int64_t> also_allowed = std::nullopt;

  // Copies int64 values on the CPU, and checks the copy.
  std::span<const int64_t> copy(const Tensor& from, const Tensor& to) const;
};

Array iota(const Dims& shape);
// Any integers, as int64 that are checked whenever their values arrive.
Array checked(const Array& x, const Bounds& bounds);
Array gather(const Array& x, const Array& indices, int axis);
Array scatter(const Array& slices, const Array& indices, int axis, int64_t size);
// Without an axis, from the flattened array. Negative indices count from the end.
Array take(const Array& x, const Array& indices, const std::optional<int64_t>& axis);

}  // namespace gpuops::ops
