#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

// (..., M, K) times (..., K, N), on floats, with equal leading axes.
struct Matmul final : Op {
  explicit Matmul(bool b_is_transposed) : b_is_transposed(b_is_transposed) {}
  std::string_view name() const override { return "matmul"; }
  std::optional<Arrays> gradient(const Backward& use) const override;
  Dims result_order(std::span<const Layout>, const Result& result) const override {
    return Dims::range(result.rank());
  }

  bool b_is_transposed;  // Then its gradient is too, and so lies in memory as it does.
};

Array matmul(Array a, Array b);
// x w^T + bias.
Array linear(Array x, Array w, Array bias = {});

}  // namespace gpuops::ops
