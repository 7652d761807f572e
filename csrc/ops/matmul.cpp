#include "ops/matmul.h"

#include "ops/composite.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

// For integers, and for a vector operand, where a matrix kernel would only add packing.
Array multiply_and_sum(const Arrays& in) {
  const Dims batch = in[0].shape().first(in[0].rank() - 2);
  const Array a = reshape(in[0], join(in[0].shape(), {1}));
  const Array b = reshape(in[1], join(batch, {1, in[1].shape(-2), in[1].shape(-1)}));
  return sum(a * b, Dims{-2}, false);
}

Array matrix_product(const Array& a, const Array& b, bool b_is_transposed = false) {
  const TensorType result{a.dtype(), a.shape().with(a.rank() - 1, b.shape(-1))};
  if (!is_float(a.dtype()) || a.shape(-2) == 1 || b.shape(-1) == 1) {
    return composite("matmul_by_sum", {}, {a, b}, result, multiply_and_sum);
  }
  return apply_op(Matmul(b_is_transposed), {a, b}, result);
}

// All leading axes of a are rows of one product, so b's gradient needs no sum afterwards.
Array rows_times(const Array& a, const Array& b, bool b_is_transposed) {
  const Dims leading = a.shape().first(a.rank() - 1);
  const Dims columns = b.shape().from(1);
  const Array product =
      matrix_product(reshape(a, {leading.product(), b.shape(0)}),
                     reshape(b, {b.shape(0), columns.product()}), b_is_transposed);
  return reshape(product, join(leading, columns));
}

}  // namespace

std::optional<Arrays> Matmul::gradient(const Backward& use) const {
  const Array& dy = use.cotangents[0];
  const auto flip = [](const Array& matrices) { return swap_axes(matrices, -1, -2); };
  const Array& a = use.inputs[0];
  return Arrays{use.if_wanted(0, [&] { return matrix_product(dy, flip(use.inputs[1])); }),
                use.if_wanted(1, [&] {
                  return b_is_transposed ? flip(matrix_product(flip(dy), a))
                                         : matrix_product(flip(a), dy);
                })};
}

Array matmul(Array a, Array b) {
  promote({{"a", a}, {"b", b}});
  require(a.rank() > 0 && b.rank() > 0, "a and b must each have an axis, got shapes ", a.shape(),
          " and ", b.shape());
  const int64_t depth = a.shape(-1);
  require(b.shape(b.rank() > 1 ? -2 : 0) == depth, "a of shape ", a.shape(), " needs b to have ",
          depth, " rows, got shape ", b.shape());
  if (b.rank() <= 2) {
    return rows_times(a, b, false);
  }
  const Dims leading = a.shape().first(a.rank() - 1);
  const Dims rows = leading.from(std::max(leading.size() - 1, 0));
  const std::optional<Dims> batch =
      broadcast_shapes(leading.first(leading.size() - rows.size()), b.shape().first(b.rank() - 2));
  require(batch.has_value(), "the leading axes of a and b do not broadcast: shapes ", a.shape(),
          " and ", b.shape());
  const Array product = matrix_product(broadcast_to(a, join(*batch, {rows.product(), depth})),
                                       broadcast_to(b, join(*batch, {depth, b.shape(-1)})));
  return reshape(product, join(join(*batch, rows), {b.shape(-1)}));
}

Array linear(Array x, Array w, Array bias) {
  promote_floats({{"x", x}, {"w", w}, {"bias", bias}});
  require(w.rank() == 2, "w must be (out_features, in_features), got ", w.shape());
  require(x.rank() > 0 && x.shape(-1) == w.shape(1), "x must have ", w.shape(1),
          " features along its last axis for w of shape ", w.shape(), ", got ", x.shape());
  if (!bias) {
    return rows_times(x, transpose(w), true);
  }
  require(bias.shape() == Dims{w.shape(0)}, "bias must have shape ", Dims{w.shape(0)}, ", got ",
          bias.shape());
  // Halves are rounded once, after the bias has been added.
  const DType wide = compute_type(x.dtype());
  return astype(rows_times(astype(x, wide), transpose(astype(w, wide)), true) + astype(bias, wide),
                x.dtype());
}

}  // namespace gpuops::ops
