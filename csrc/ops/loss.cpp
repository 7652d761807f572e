#include "ops/loss.h"

#include <limits>

#include "ops/composite.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/reduce.h"
#include "ops/shape.h"
#include "ops/softmax.h"

namespace gpuops::ops {

LossReduction parse_reduction(const std::string& reduction) {
  if (reduction == "none") {
    return LossReduction::None;
  }
  require(reduction == "mean" || reduction == "sum",
          "reduction must be 'none', 'mean' or 'sum', got '", reduction, "'");
  return reduction == "mean" ? LossReduction::Mean : LossReduction::Sum;
}

Array cross_entropy(Array logits, Array labels, const std::string& reduction,
                    int64_t ignore_index) {
  const LossReduction how = parse_reduction(reduction);
  promote_floats({{"logits", logits}});
  const int axis = logits.rank() > 1 ? 1 : 0;
  require(logits.rank() > 0 && logits.shape(axis) > 0,
          "logits must be (N, classes, ...) with at least one class, got ", logits.shape());
  const Dims shape = logits.shape();
  const Dims samples = join(shape.first(axis), shape.from(axis + 1));

  const bool soft = is_float(labels.dtype()) && labels.shape() == shape;
  if (soft) {
    promote_floats({{"logits", logits}, {"labels", labels}});
  } else {
    labels = checked(labels, {"cross_entropy", "labels", 0, shape[axis] - 1, ignore_index});
    require(labels.shape() == samples, "labels must have shape ", samples, " for logits of shape ",
            shape, ", got ", labels.shape());
  }
  if (logits.size() == 0 && how == LossReduction::Mean) {
    return copy(scalar(std::numeric_limits<double>::quiet_NaN(), logits.dtype()));
  }

  const auto formula = [=](const Arrays& in) {
    const Array& log_p = in[0];
    Array terms;
    Array count;
    if (soft) {
      terms = log_p * in[1];
      count = scalar(samples.product(), log_p.dtype());
    } else {
      const Array label = reshape(in[1], shape.with(axis, 1));
      const Array counts = not_equal(label, ignore_index);
      const Array classes = iota(along_axis(shape.size(), axis, shape[axis]));
      // Floats are quicker to compare, as long as they are exact.
      const DType key = shape[axis] <= 1 << 24 ? log_p.dtype() : DType::Int64;
      terms = pick(equal(astype(classes, key), astype(pick(counts, label, -1), key)), log_p, 0);
      count = sum(counts, std::nullopt, false);
    }
    const Array losses = -sum(terms, Dims{axis}, false);
    if (how == LossReduction::None) {
      return losses;
    }
    const Array total = sum(losses, std::nullopt, false);
    return how == LossReduction::Sum ? total : total / count;
  };
  // Halves are rounded once. The softmax stays outside, or the gradient would compute it again.
  const DType wide = compute_type(logits.dtype());
  const Arrays inputs{log_softmax(astype(logits, wide), axis),
                      soft ? astype(labels, wide) : labels};
  return astype(composite("negative_log_likelihood",
                          {{"reduction", int(how)}, {"ignore_index", double(ignore_index)}}, inputs,
                          {wide, how == LossReduction::None ? samples : Dims{}}, formula),
                logits.dtype());
}

}  // namespace gpuops::ops
