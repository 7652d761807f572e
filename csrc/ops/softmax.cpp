#include "ops/softmax.h"

#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

Array apply_softmax(Array x, int64_t axis, bool is_log) {
  promote_floats({{"x", x}});
  return apply_op(Softmax(normalize_axis(axis, x.rank()), is_log), {x}, x.type());
}

}  // namespace

std::optional<Arrays> Softmax::lower(const Arrays& inputs) const {
  // Softmax does not change with this shift, so no gradient need flow through it.
  const Array shifted = inputs[0] - max(inputs[0], Dims{axis}, true).detached();
  const Array weights = exp(shifted);
  const Array total = sum(weights, Dims{axis}, true);
  return Arrays{is_log ? shifted - log(total) : weights / total};
}

std::optional<Arrays> Softmax::gradient(const Backward& use) const {
  const Array& y = use.outputs[0];
  if (is_half(y.dtype())) {
    return std::nullopt;  // The lowering keeps the digits that y has lost.
  }
  return Arrays{apply_op(SoftmaxGrad(*this), {y, use.cotangents[0]}, y.type())};
}

std::optional<Arrays> SoftmaxGrad::lower(const Arrays& inputs) const {
  const Array& y = inputs[0];
  const Array& dy = inputs[1];
  const Array total = sum(forward.is_log ? dy : dy * y, Dims{forward.axis}, true);
  return Arrays{forward.is_log ? dy - exp(y) * total : y * (dy - total)};
}

Array softmax(Array x, int64_t axis) {
  return apply_softmax(std::move(x), axis, false);
}

Array log_softmax(Array x, int64_t axis) {
  return apply_softmax(std::move(x), axis, true);
}

}  // namespace gpuops::ops
