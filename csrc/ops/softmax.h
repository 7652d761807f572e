#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

// x -> y, or its logarithm.
struct Softmax final : Op {
  Softmax(int axis, bool is_log) : axis(axis), is_log(is_log) {}
  std::string_view name() const override { return is_log ? "log_softmax" : "softmax"; }
  void describe(Description& description) const override { description.add("axis", axis); }
  std::optional<Arrays> lower(const Arrays& inputs) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;

  int axis;
  bool is_log;
};

// (y, dy) -> dx.
struct SoftmaxGrad final : Op {
  explicit SoftmaxGrad(const Softmax& forward) : forward(forward) {}
  std::string_view name() const override {
    return forward.is_log ? "log_softmax_backward" : "softmax_backward";
  }
  void describe(Description& description) const override { forward.describe(description); }
  std::optional<Arrays> lower(const Arrays& inputs) const override;

  Softmax forward;
};

Array softmax(Array x, int64_t axis);
Array log_softmax(Array x, int64_t axis);

}  // namespace gpuops::ops
