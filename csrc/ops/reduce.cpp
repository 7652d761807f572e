#include "ops/reduce.h"

#include "ops/composite.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

struct Reduced {
  Dims kept;          // With 1 for each reduced axis.
  Dims result;        // As the caller wants it.
  int64_t count = 1;  // Of the elements behind each result.
};

Reduced reduced_shape(const Array& x, const std::optional<Dims>& axes, bool keepdims) {
  Dims chosen;
  for (int64_t axis : axes.value_or(Dims::range(x.rank()))) {
    const int normal = normalize_axis(axis, x.rank());
    require(!chosen.contains(normal), "axis names axis ", normal, " twice");
    chosen.push_back(normal);
  }
  Reduced reduced;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool is_reduced = chosen.contains(axis);
    reduced.kept.push_back(is_reduced ? 1 : x.shape(axis));
    reduced.count *= is_reduced ? x.shape(axis) : 1;
    if (keepdims || !is_reduced) {
      reduced.result.push_back(reduced.kept.back());
    }
  }
  return reduced;
}

Array reduce(Reduction reduction, const Array& x, const Reduced& to) {
  require(reduction == Reduction::Sum || to.count > 0, "x of shape ", x.shape(),
          " has no elements along axis");
  return reshape(apply_op(Reduce(reduction), {x}, {x.dtype(), to.kept}), to.result);
}

}  // namespace

std::optional<Arrays> Reduce::gradient(const Backward& use) const {
  const Array& x = use.inputs[0];
  if (reduction == Reduction::Sum) {
    return Arrays{broadcast_to(use.cotangents[0], x.shape())};
  }
  // Ties share the gradient equally.
  return Arrays{composite("max_grad", {}, {x, use.outputs[0], use.cotangents[0]}, x.type(),
                          [](const Arrays& in) {
                            const Array is_max = astype(equal(in[0], in[1]), in[0].dtype());
                            return is_max * (in[2] / sum_to(is_max, in[1].shape()));
                          })};
}

Array sum(const Array& x, const std::optional<Dims>& axes, bool keepdims) {
  const Reduced to = reduced_shape(x, axes, keepdims);
  if (is_float(x.dtype()) || x.dtype() == DType::Int64) {
    return reduce(Reduction::Sum, x, to);
  }
  // One node, so that the widened integers are never stored.
  const auto widen_and_sum = [to](const Arrays& in) {
    return sum_to(astype(in[0], DType::Int64), to.kept);
  };
  return reshape(composite("sum_integers", {}, {x}, {DType::Int64, to.kept}, widen_and_sum),
                 to.result);
}

Array mean(const Array& x, const std::optional<Dims>& axes, bool keepdims) {
  const Reduced to = reduced_shape(x, axes, keepdims);
  if (to.count == 0) {
    return sum(x, axes, keepdims) / to.count;
  }
  // One node, so that integers are not stored as floats, and the sum of halves is not rounded to a
  // half before it is divided.
  const TensorType type{is_float(x.dtype()) ? x.dtype() : DType::Float64, to.kept};
  const Array result = composite("mean", {}, {x}, type, [=](const Arrays& in) {
    return sum_to(astype(in[0], compute_type(type.dtype)), to.kept) / to.count;
  });
  return reshape(result, to.result);
}

Array max(const Array& x, const std::optional<Dims>& axes, bool keepdims) {
  return reduce(Reduction::Max, x, reduced_shape(x, axes, keepdims));
}

Array min(const Array& x, const std::optional<Dims>& axes, bool keepdims) {
  if (is_float(x.dtype())) {
    return -max(-x, axes, keepdims);
  }
  // Unlike -x, this reverses the order of all integers, the lowest included.
  return astype(-1 - max(-1 - astype(x, DType::Int64), axes, keepdims), x.dtype());
}

Array argmax(const Array& x, const std::optional<int64_t>& axis, bool keepdims) {
  const Reduced to = reduced_shape(x, axis ? std::optional(Dims{*axis}) : std::nullopt, keepdims);
  require(to.count > 0, "x of shape ", x.shape(), " has no elements along axis");
  const Array values = axis ? x : reshape(x, {x.size()});
  const int along = normalize_axis(axis.value_or(0), values.rank());
  const TensorType type{DType::Int64, values.shape().with(along, 1)};
  const Array first = composite("argmax", {{"axis", along}}, {values}, type, [=](const Arrays& in) {
    const Array is_max = either(equal(in[0], max(in[0], Dims{along}, true)), is_nan(in[0]));
    const Array positions = iota(along_axis(in[0].rank(), along, to.count));
    return -max(pick(is_max, -positions, -to.count), Dims{along}, true);
  });
  return reshape(first, to.result);
}

Array sum_to(const Array& x, const Dims& shape) {
  const Dims kept = join(Dims::filled(x.rank() - shape.size(), 1), shape);
  return kept == x.shape() ? reshape(x, shape) : reduce(Reduction::Sum, x, {kept, shape});
}

}  // namespace gpuops::ops
