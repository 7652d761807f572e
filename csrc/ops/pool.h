// Max and average pooling.
#pragma once

#include "ops/window.h"

namespace gpuops::ops {

// Padding never wins, and NaN always does.
struct MaxPool final : WindowOp {
  using WindowOp::WindowOp;
  std::string_view name() const override { return "max_pool"; }
  std::optional<Arrays> lower(const Arrays& inputs) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;
};

// Of (x, y, dy). Each window's gradient goes to the first cell that holds its maximum.
struct MaxPoolGrad final : WindowOp {
  using WindowOp::WindowOp;
  std::string_view name() const override { return "max_pool_grad"; }
  std::optional<Arrays> lower(const Arrays& inputs) const override;
};

// Without a stride, windows do not overlap.
Array max_pool(const Array& x, const Dims& kernel, const std::optional<Dims>& stride,
               const Padding& padding);
// Padding counts as zeros.
Array avg_pool(Array x, const Dims& kernel, const std::optional<Dims>& stride,
               const Padding& padding);

}  // namespace gpuops::ops
