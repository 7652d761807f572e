#include "ops/norm.h"

#include "ops/composite.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

Array inverse_deviation(const Array& variance, double eps) {
  return 1 / sqrt(variance + eps);
}

// The mean of at least an eighth of x. Whatever x holds, that lies within sqrt(7) deviations of the
// true mean, so one pass over x can give mean and variance with at most 3 bits lost to
// cancellation.
Array estimate_mean(const Array& x, const Dims& statistics_shape) {
  constexpr int64_t kFraction = 8;
  Array sample = x;
  for (int axis = 0; axis < x.rank() - 1 && sample.size() == x.size(); ++axis) {
    if (statistics_shape[axis] == 1 && x.shape(axis) >= kFraction) {
      sample = slice(x, axis, 0, ceil_div(x.shape(axis), kFraction));
    }
  }
  return (sum_to(sample, statistics_shape) / (sample.size() / statistics_shape.product()))
      .detached();
}

Arrays normalize(const Array& x, const Array& scale, const Array& bias,
                 const Dims& statistics_shape, double eps) {
  const TensorType statistic{compute_type(x.dtype()), statistics_shape};
  const TensorType results[] = {x.type(), statistic, statistic};
  return apply_op(std::make_shared<Normalize>(statistics_shape, eps), {x, scale, bias}, results);
}

// A parameter checked to have `shape`, and reshaped to `aligned`. A null one is all `fallback`.
Array parameter(const char* name, const Array& given, const Dims& shape, const TensorType& aligned,
                double fallback) {
  if (!given) {
    return full(aligned, fallback);
  }
  require(given.shape() == shape, name, " must have shape ", shape, ", got ", given.shape());
  return reshape(given, aligned.shape);
}

Array running_average(const Array& running, const Array& latest, const Array& momentum,
                      double correction) {
  const DType wide = latest.dtype();
  const Array flat = reshape(latest.detached(), running.shape());
  const Arrays inputs{running, flat, astype(momentum, wide), scalar(correction, wide)};
  return composite("running_average", {}, inputs, running.type(),
                   [](const Arrays& in) { return in[0] * (1 - in[2]) + in[1] * in[3] * in[2]; });
}

void check_eps(double eps) {
  require(eps >= 0, "eps must not be negative, got ", eps);
}

}  // namespace

Array standardize(const Array& x, const Array& mean, const Array& variance, const Array& scale,
                  const Array& bias, double eps) {
  const Array inverse = inverse_deviation(variance, eps);
  if (scale.shape() == mean.shape()) {
    const Array factor = inverse * scale;
    return (x - mean) * factor + bias;
  }
  return (x - mean) * inverse * scale + bias;
}

void Normalize::describe(Description& description) const {
  description.add("statistics", statistics_shape).add("eps", eps);
}

std::optional<Arrays> Normalize::lower(const Arrays& inputs) const {
  const Array& x = inputs[0];
  const int64_t count = x.size() / statistics_shape.product();
  const Array estimate = estimate_mean(x, statistics_shape);
  const Array centered = x - estimate;
  const Array total = sum_to(centered, statistics_shape);
  const Array squares = sum_to(centered * centered, statistics_shape);
  const Array error = total / count;
  const Array mean = estimate + error;
  const Array variance = unary(Function::Relu, squares / count - error * error);
  return Arrays{standardize(x, mean, variance, inputs[1], inputs[2], eps), mean, variance};
}

std::optional<Arrays> Normalize::gradient(const Backward& use) const {
  if (use.cotangents[1] || use.cotangents[2]) {
    return std::nullopt;  // A second derivative reaches the statistics; the lowering handles that.
  }
  const Arrays& in = use.inputs;
  const TensorType results[] = {in[0].type(), in[1].type(), in[2].type()};
  return apply_op(std::make_shared<NormalizeGrad>(eps),
                  {in[0], in[1], use.outputs[1], use.outputs[2], use.cotangents[0]}, results);
}

// Here and in the forward pass, x - mean is written anew for each pass over x. Fused into that
// pass it is free, whereas sharing it would mean storing it. The CPU's phrases have these formulas.
std::optional<Arrays> NormalizeGrad::lower(const Arrays& inputs) const {
  const Array& x = inputs[0];
  const Array& scale = inputs[1];
  const Array& mean = inputs[2];
  const Array& dy = inputs[4];
  const int64_t count = x.size() / mean.size();
  // A scale that is the same over each sum can be taken out of it.
  const bool factored = scale.shape() == mean.shape();
  const Array inverse = inverse_deviation(inputs[3], eps);
  const Array weighted = factored ? dy : dy * scale;
  const Array total = sum_to(weighted, mean.shape());
  const Array moment = sum_to(weighted * (x - mean), mean.shape());

  const Array offset = total / count;
  const Array slope = moment * inverse * inverse / count;
  const Array gain = factored ? inverse * scale : inverse;
  const Array dx = (weighted - offset - (x - mean) * slope) * gain;
  if (factored) {
    return Arrays{dx, moment * inverse, total};
  }
  return Arrays{dx, sum_to(dy * (x - mean) * inverse, scale.shape()), sum_to(dy, scale.shape())};
}

Arrays batch_norm(Array x, Array scale, Array bias, Array running_mean, Array running_var,
                  bool training, const Array& momentum, double eps) {
  promote_floats({{"x", x},
                  {"scale", scale},
                  {"bias", bias},
                  {"running_mean", running_mean},
                  {"running_var", running_var}});
  require(x.rank() >= 2, "x must be (N, C, ...), got ", x.shape());
  require(momentum.rank() == 0, "momentum must be one number, got shape ", momentum.shape());
  require(bool(running_mean) == bool(running_var) && (training || running_mean),
          "running_mean and running_var must both be given, though in training both may be None");
  check_eps(eps);
  const Dims channels{x.shape(1)};
  const TensorType aligned{x.dtype(), along_axis(x.rank(), 1, x.shape(1))};
  scale = parameter("scale", scale, channels, aligned, 1);
  bias = parameter("bias", bias, channels, aligned, 0);
  const Array mean = parameter("running_mean", running_mean, channels, aligned, 0);
  const Array variance = parameter("running_var", running_var, channels, aligned, 1);

  if (!training || x.size() == 0) {
    const Array y = composite(
        "batch_norm_inference", {{"eps", eps}}, {x, mean, variance, scale, bias}, x.type(),
        [=](const Arrays& in) { return standardize(in[0], in[1], in[2], in[3], in[4], eps); });
    return {y, running_mean, running_var};
  }
  const auto count = static_cast<double>(x.size() / x.shape(1));
  require(count > 1, "x must have more than one value per channel in training, got shape ",
          x.shape());
  const Arrays results = normalize(x, scale, bias, aligned.shape, eps);
  if (!running_mean) {
    return {results[0], {}, {}};
  }
  return {results[0], running_average(running_mean, results[1], momentum, 1),
          running_average(running_var, results[2], momentum, count / (count - 1))};
}

Array layer_norm(Array x, Array scale, Array bias, double eps) {
  promote_floats({{"x", x}, {"scale", scale}, {"bias", bias}});
  check_eps(eps);
  const int axes = scale ? scale.rank() : bias ? bias.rank() : 1;
  require(axes >= 1 && axes <= x.rank(),
          "scale and bias must have the shape of the last axes of x, ", "got ", axes,
          " axes for x of shape ", x.shape());
  const int kept = x.rank() - axes;
  const Dims shape = x.shape().from(kept);
  const TensorType aligned{x.dtype(), join(Dims::filled(kept, 1), shape)};
  return normalize(x, parameter("scale", scale, shape, aligned, 1),
                   parameter("bias", bias, shape, aligned, 0),
                   join(x.shape().first(kept), Dims::filled(axes, 1)), eps)[0];
}

}  // namespace gpuops::ops
