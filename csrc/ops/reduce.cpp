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

void require_elements(const Array& x, const Reduced& to) {
  require(to.count > 0, "x of shape ", x.shape(), " has no elements along axis");
}

Array reduce(Reduction reduction, const Array& x, const Reduced& to) {
  if (reduction != Reduction::Sum) {
    require_elements(x, to);
  }
  return reshape(apply_op(Reduce(reduction), {x}, {x.dtype(), to.kept}), to.result);
}

Array first_maximum(const Array& x, int axis) {
  const int64_t count = x.shape(axis);
  const auto first = [&](const Array& values, const Array& largest, const Array& positions,
                         const Dims& axes) {
    const Array is_max = either(equal(values, largest), is_nan(values));
    return -max(pick(is_max, -positions, -count), axes, true);
  };
  const Array largest = max(x, Dims{axis}, true);
  constexpr int64_t kBlock = 1 << 16;
  if (count <= kBlock) {
    return first(x, largest, iota(along_axis(x.rank(), axis, count)), {axis});
  }
  // A long axis is cut into blocks, so that its positions are never stored. The last one overlaps.
  const int64_t outer = x.shape().first(axis).product();
  const int64_t inner = x.shape().from(axis + 1).product();
  const auto first_in_blocks = [&](int64_t start, int64_t blocks) {
    return first(reshape(slice(x, axis, start, blocks * kBlock), {outer, blocks, kBlock, inner}),
                 reshape(largest, {outer, 1, 1, inner}),
                 iota({1, blocks, 1, 1}) * kBlock + start + iota({1, 1, kBlock, 1}), {1, 2});
  };
  const Array head = first_in_blocks(0, count / kBlock);
  return reshape(minimum(head, first_in_blocks(count - kBlock, 1)), largest.shape());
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
  const Reduced to = reduced_shape(x, axes, keepdims);
  require_elements(x, to);
  const auto formula = [to](const Arrays& in) {
    return -1 - reduce(Reduction::Max, -1 - astype(in[0], DType::Int64), {to.kept, to.kept});
  };
  // One node, so that the widened integers are never stored.
  return reshape(composite("min_integers", {}, {x}, {x.dtype(), to.kept}, formula), to.result);
}

std::optional<Arrays> Argmax::lower(const Arrays& inputs) const {
  return Arrays{first_maximum(inputs[0], axis)};
}

Array argmax(const Array& x, const std::optional<int64_t>& axis, bool keepdims) {
  const Reduced to = reduced_shape(x, axis ? std::optional(Dims{*axis}) : std::nullopt, keepdims);
  require_elements(x, to);
  const Array values = axis ? x : reshape(x, {x.size()});
  const int along = normalize_axis(axis.value_or(0), values.rank());
  const TensorType type{DType::Int64, values.shape().with(along, 1)};
  return reshape(apply_op(Argmax(along), {values}, type), to.result);
}

Array sum_to(const Array& x, const Dims& shape) {
  const Dims kept = join(Dims::filled(x.rank() - shape.size(), 1), shape);
  return kept == x.shape() ? reshape(x, shape) : reduce(Reduction::Sum, x, {kept, shape});
}

}  // namespace gpuops::ops
