#include "ops/pool.h"

#include <limits>

#include "ops/conv.h"
#include "ops/elementwise.h"

namespace gpuops::ops {
namespace {

Window check_pool(const Array& x, const Dims& kernel, const std::optional<Dims>& stride,
                  const Padding& padding) {
  require(x.rank() >= 3 && x.rank() <= 5,
          "x must be (N, C, spatial...) with 1 to 3 spatial axes, got ", x.shape());
  const Dims sizes = per_axis("kernel", kernel, x.rank() - 2, 1);
  const Window window =
      Window::make(sizes, stride.value_or(sizes), {1}).padded(padding, x.shape().from(2));
  for (int axis = 0; axis < window.rank(); ++axis) {
    require(std::max(window.before[axis], window.after[axis]) < sizes[axis],
            "padding must be less than the kernel ", sizes, ", got ", window.before, " before and ",
            window.after, " after");
  }
  return window;
}

Array lowest(DType dtype) {
  return is_float(dtype) ? scalar(-std::numeric_limits<double>::infinity(), dtype)
                         : scalar(range_of(dtype).lowest, dtype);
}

}  // namespace

std::optional<Arrays> MaxPool::lower(const Arrays& inputs) const {
  const Array& x = inputs[0];
  const Dims shape = window.output_shape(x.shape(), x.shape(1));
  const Array padded = window.pad(x, lowest(x.dtype()));
  Array best;
  for_each_index(window.kernel, [&](const Dims& tap) {
    const Array seen = slice(padded, window.seen_by(tap, padded.shape(), shape));
    best = best ? maximum(best, seen) : seen;
  });
  return Arrays{window.kernel.product() > 1 ? best : copy(best)};
}

std::optional<Arrays> MaxPool::gradient(const Backward& use) const {
  const Array& x = use.inputs[0];
  return Arrays{apply_op(MaxPoolGrad(window), {x, use.outputs[0], use.cotangents[0]}, x.type())};
}

std::optional<Arrays> MaxPoolGrad::lower(const Arrays& inputs) const {
  const Array& x = inputs[0];
  const Array& y = inputs[1];
  const Array padded = window.pad(x);
  const Array is_real = window.pad(full({DType::Bool, x.shape()}, int64_t{1}));
  Array unclaimed = inputs[2];
  Array dx = zeros(padded.type());
  for_each_index(window.kernel, [&](const Dims& tap) {
    const Region region = window.seen_by(tap, padded.shape(), y.shape());
    const Array seen = slice(padded, region);
    const Array wins = both(either(equal(seen, y), is_nan(seen)), slice(is_real, region));
    dx = dx + embed(pick(wins, unclaimed, 0), region, padded.shape());
    unclaimed = pick(wins, 0, unclaimed);
  });
  return Arrays{slice(dx, window.unpadded(x.shape()))};
}

Array max_pool(const Array& x, const Dims& kernel, const std::optional<Dims>& stride,
               const Padding& padding) {
  const Window window = check_pool(x, kernel, stride, padding);
  return apply_op(MaxPool(window), {x}, {x.dtype(), window.output_shape(x.shape(), x.shape(1))});
}

Array avg_pool(Array x, const Dims& kernel, const std::optional<Dims>& stride,
               const Padding& padding) {
  promote_floats({{"x", x}});
  const Window window = check_pool(x, kernel, stride, padding);
  const Dims shape = window.output_shape(x.shape(), x.shape(1));
  if (x.size() == 0) {
    return copy(zeros({x.dtype(), shape}));
  }
  // A depthwise convolution with equal weights, which a half could not hold exactly.
  const DType wide = compute_type(x.dtype());
  const Array w =
      full({wide, join({x.shape(1), 1}, window.kernel)}, 1.0 / double(window.kernel.product()));
  const ConvOptions options{window.stride, {false, window.before, window.after}, {1}, x.shape(1)};
  return astype(conv(astype(x, wide), w, {}, options, {}), x.dtype());
}

}  // namespace gpuops::ops
