// Sums and maxima over axes.
#pragma once

#include "core/dispatch.h"
#include "ops/function.h"

namespace gpuops::ops {

// The result has the input's rank, with size 1 along the reduced axes.
struct Reduce final : Op {
  explicit Reduce(Reduction reduction) : reduction(reduction) {}
  std::string_view name() const override { return reduction == Reduction::Sum ? "sum" : "max"; }
  std::optional<Arrays> gradient(const Backward& use) const override;

  Reduction reduction;
};

// The first position of the largest value or of a NaN, with size 1 along the axis.
struct Argmax final : Op {
  explicit Argmax(int axis) : axis(axis) {}
  std::string_view name() const override { return "argmax"; }
  void describe(Description& description) const override { description.add("axis", axis); }
  std::optional<Arrays> lower(const Arrays& inputs) const override;

  int axis;
};

// Without `axes`, over all of them.
Array sum(const Array& x, const std::optional<Dims>& axes, bool keepdims);
Array mean(const Array& x, const std::optional<Dims>& axes, bool keepdims);
Array max(const Array& x, const std::optional<Dims>& axes, bool keepdims);
Array min(const Array& x, const std::optional<Dims>& axes, bool keepdims);
Array argmax(const Array& x, const std::optional<int64_t>& axis, bool keepdims);

// The reverse of broadcasting from `shape`.
Array sum_to(const Array& x, const Dims& shape);

}  // namespace gpuops::ops
