#include "ops/activation.h"

#include <cmath>
#include <numbers>

#include "ops/composite.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

void require_broadcasts_to(const char* name, const Array& argument, const Array& x) {
  require(broadcast_shapes(x.shape(), argument.shape()) == x.shape(), name, " has shape ",
          argument.shape(), ", which does not broadcast to x of shape ", x.shape());
}

bool may_be_nan(const Array& x) {
  return x && is_float(x.dtype()) && (!x.number() || *x.number() != *x.number());
}

// Uniform over all of int64. Rows get keys and columns count on from them, so that neither operand
// of the large hash has to be as large as the result.
Array random_bits(const Array& seed, const Dims& shape) {
  const Dims rows = shape.empty() ? shape : shape.with(shape.size() - 1, 1);
  const Dims columns = shape.empty() ? shape : Dims{shape.back()};
  const Array key = binary(Function::Hash, seed, Term(0).array);
  return binary(Function::Hash, binary(Function::Hash, key, iota(rows)), iota(columns));
}

}  // namespace

Array gelu(Array x, const std::string& approximate) {
  require(approximate == "none" || approximate == "tanh",
          "approximate must be 'none' or 'tanh', got '", approximate, "'");
  promote_floats({{"x", x}});
  const bool by_tanh = approximate == "tanh";
  return composite("gelu", {{"tanh", by_tanh}}, {x}, x.type(), [=](const Arrays& in) {
    const Array& v = in[0];
    if (by_tanh) {
      const double scale = 2 * std::sqrt(2 / std::numbers::pi);
      return v * sigmoid((v + v * v * v * 0.044715) * scale);
    }
    return v * 0.5 * (1 + unary(Function::Erf, v * (1 / std::numbers::sqrt2)));
  });
}

Array silu(Array x) {
  promote_floats({{"x", x}});
  return composite("silu", {}, {x}, x.type(),
                   [](const Arrays& in) { return in[0] * sigmoid(in[0]); });
}

Array leaky_relu(Array x, Array negative_slope) {
  promote_floats({{"x", x}, {"negative_slope", negative_slope}});
  require_broadcasts_to("negative_slope", negative_slope, x);
  return composite("leaky_relu", {}, {x, negative_slope}, x.type(),
                   [](const Arrays& in) { return in[0] * pick(0 < in[0], 1, in[1]); });
}

Array clip(Array x, Array low, Array high) {
  require(low || high, "min and max must not both be None");
  const bool checks_nan = may_be_nan(low) || may_be_nan(high);
  promote({{"x", x}, {"min", low}, {"max", high}});
  Arrays inputs{x};
  for (const auto& [name, bound] : {Named{"min", low}, Named{"max", high}}) {
    if (bound) {
      require_broadcasts_to(name, bound, x);
      inputs.push_back(bound);
    }
  }
  // Unlike maximum and minimum, this gives x the whole gradient where it equals a bound.
  if (low && high && !checks_nan) {
    return apply_op(Elementwise(Function::Clip), inputs, x.type());
  }
  const bool has_low = bool(low);
  const bool has_high = bool(high);
  const auto formula = [=](const Arrays& in) {
    const auto limit = [&](const Array& is_past, const Array& bound, const Array& value) {
      return pick(checks_nan ? either(is_past, is_nan(bound)) : is_past, bound, value);
    };
    const Array raised = has_low ? limit(in[0] < in[1], in[1], in[0]) : in[0];
    return has_high ? limit(in.back() < raised, in.back(), raised) : raised;
  };
  return composite("clip_by_where", {{"has_min", has_low}, {"checks_nan", checks_nan}}, inputs,
                   x.type(), formula);
}

Array as_seed(const Array& seed) {
  require(seed.size() == 1, "seed must be one integer, got shape ", seed.shape());
  return reshape(as_indices("seed", seed), {});
}

Array dropout(Array x, double p, const Array& seed) {
  require(p >= 0 && p <= 1, "p must be from 0 to 1, got ", p);
  promote_floats({{"x", x}});
  return composite("dropout", {{"p", p}}, {x, as_seed(seed)}, x.type(), [=](const Arrays& in) {
    if (p == 1) {
      return zeros(in[0].type());
    }
    const auto threshold = static_cast<int64_t>((p - 0.5) * 0x1p64);
    return pick(random_bits(in[1], in[0].shape()) < threshold, 0, in[0] * (1 / (1 - p)));
  });
}

}  // namespace gpuops::ops
