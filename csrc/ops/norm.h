// Batch and layer normalization.
#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

// (x, scale, bias) -> (y, mean, biased variance). All have one rank. The statistics have
// `statistics_shape`, and are float32 for halves.
struct Normalize final : Op {
  Normalize(const Dims& statistics_shape, double eps)
      : statistics_shape(statistics_shape), eps(eps) {}
  std::string_view name() const override { return "normalize"; }
  void describe(Description& description) const override;
  std::optional<Arrays> lower(const Arrays& inputs) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;

  Dims statistics_shape;
  double eps;
};

// (x, scale, mean, variance, dy) -> (dx, dscale, dbias).
struct NormalizeGrad final : Op {
  explicit NormalizeGrad(double eps) : eps(eps) {}
  std::string_view name() const override { return "normalize_backward"; }
  void describe(Description& description) const override { description.add("eps", eps); }
  std::optional<Arrays> lower(const Arrays& inputs) const override;

  double eps;
};

// What Normalize does once it has the statistics.
Array standardize(const Array& x, const Array& mean, const Array& variance, const Array& scale,
                  const Array& bias, double eps);

// Returns y and the next running mean and variance. Any argument but x may be null, though the
// running statistics only in training.
Arrays batch_norm(Array x, Array scale, Array bias, Array running_mean, Array running_var,
                  bool training, const Array& momentum, double eps);
// Over as many last axes as scale or bias has, or over the last one if both are null.
Array layer_norm(Array x, Array scale, Array bias, double eps);

}  // namespace gpuops::ops
