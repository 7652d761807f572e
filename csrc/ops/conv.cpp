#include "ops/conv.h"

#include "ops/reduce.h"
#include "ops/types.h"

namespace gpuops::ops {
namespace {

constexpr AlgorithmKind kForward = AlgorithmKind::ConvForward;
constexpr AlgorithmKind kData = AlgorithmKind::ConvBackwardData;
constexpr AlgorithmKind kFilter = AlgorithmKind::ConvBackwardFilter;

// Runs the geometry of `op` in `direction`.
Array run(Conv op, AlgorithmKind direction, const Array& first, const Array& second,
          const Array& bias = {}, std::string_view algorithm = {}) {
  op.direction = direction;
  const Dims shape = op.result_shape();
  return apply_op(std::move(op), bias ? Arrays{first, second, bias} : Arrays{first, second},
                  {first.dtype(), shape}, algorithm);
}

Array forward(const Array& x, const Array& w, const Array& bias, Window window, int64_t groups) {
  window.kernel = w.shape().from(2);
  return run(Conv(kForward, window, groups, x.shape(), w.shape()), kForward, x, w, bias);
}

// (groups * A, B, ...) to (groups * B, A, ...).
Array swap_channels_in_groups(const Array& x, int64_t groups) {
  const Dims spatial = x.shape().from(2);
  const int64_t per_group = x.shape(0) / groups;
  const Array grouped = reshape(x, join({groups, per_group, x.shape(1)}, spatial));
  return reshape(swap_axes(grouped, 1, 2), join({groups * x.shape(1), per_group}, spatial));
}

// Spreads y out by the stride, and convolves it with the mirrored kernel.
Array data_as_forward(const Conv& op, const Array& y, const Array& w, const Array& bias) {
  Region spread = Region::whole(y.shape());
  Dims spread_shape = y.shape();
  Region mirrored = Region::whole(w.shape());
  Window window = op.window;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t length = (y.shape(2 + axis) - 1) * op.window.stride[axis] + 1;
    spread.step[2 + axis] = op.window.stride[axis];
    spread_shape[2 + axis] = length;
    mirrored = mirrored.along(2 + axis, window.kernel[axis] - 1, window.kernel[axis], -1);
    window.stride[axis] = 1;
    window.before[axis] = window.reach(axis) - 1;
    window.after[axis] =
        std::max<int64_t>(op.window.before[axis] + op.x_shape[2 + axis] - length, 0);
  }
  const Array padded_x =
      forward(embed(y, spread, spread_shape),
              swap_channels_in_groups(slice(w, mirrored), op.groups), bias, window, op.groups);
  return slice(padded_x, op.window.unpadded(op.x_shape));
}

// Batch and channels change places, and so do stride and dilation.
Array filter_as_forward(const Conv& op, const Array& x, const Array& y) {
  Window window = op.window;
  std::swap(window.stride, window.dilation);
  const Array images = swap_axes(swap_channels_in_groups(swap_axes(x, 0, 1), op.groups), 0, 1);
  const Array w = swap_axes(forward(images, swap_axes(y, 0, 1), {}, window, op.groups), 0, 1);
  return slice(w, Region::whole(op.w_shape));
}

void check_ranks(const Dims& x_shape, const Dims& w_shape, int64_t groups, const char* x_name,
                 const char* w_name) {
  require(x_shape.size() >= 3 && x_shape.size() <= 5, x_name,
          " must be (N, C, spatial...) with 1 to 3 spatial axes, got ", x_shape);
  require(w_shape.size() == x_shape.size(), w_name, " must have as many axes as ", x_name,
          " of shape ", x_shape, ", got ", w_shape);
  require(std::ranges::min(x_shape) >= 0, x_name, " must have no negative size, got ", x_shape);
  require(std::ranges::min(w_shape) > 0, w_name, " must have no empty axis, got ", w_shape);
  check_size(x_shape);
  check_size(w_shape);
  require(groups > 0 && w_shape[0] % groups == 0, "groups must be positive and divide axis 0 of ",
          w_name, " of shape ", w_shape, ", got ", groups);
}

void check_dy(const Conv& op, const Array& dy) {
  require(dy.shape() == op.y_shape(), "dy must have the convolution's output shape ", op.y_shape(),
          ", got ", dy.shape());
}

}  // namespace

std::string_view Conv::name() const {
  if (direction == kData) {
    return is_transposed ? "conv_transpose" : "conv_grad_input";
  }
  return direction == kForward ? "conv" : "conv_grad_weight";
}

Dims Conv::result_shape() const {
  return direction == kForward ? y_shape() : direction == kData ? x_shape : w_shape;
}

void Conv::describe(Description& description) const {
  WindowOp::describe(description);
  description.add("groups", groups);
  if (direction == kData) {
    description.add("input_shape", x_shape);
  }
}

std::optional<Arrays> Conv::lower(const Arrays& inputs) const {
  if (direction == kData) {
    return Arrays{
        data_as_forward(*this, inputs[0], inputs[1], inputs.size() > 2 ? inputs[2] : Array())};
  }
  if (direction == kFilter) {
    return Arrays{filter_as_forward(*this, inputs[0], inputs[1])};
  }
  return std::nullopt;
}

std::optional<Arrays> Conv::gradient(const Backward& use) const {
  // The cotangent stands in for the result, and each input's gradient is the direction that
  // computes that input.
  const Array& cotangent = use.cotangents[0];
  const Array& x = direction == kData ? cotangent : use.inputs[0];
  const Array& w = direction == kFilter ? cotangent : use.inputs[1];
  const Array& y = direction == kForward ? cotangent : use.inputs[direction == kData ? 0 : 1];
  const auto dx = [&] { return run(*this, kData, y, w); };
  const auto dw = [&] { return run(*this, kFilter, x, y); };
  const auto dy = [&] { return run(*this, kForward, x, w); };

  // The bias comes first, so that its sum can fuse with whatever made the cotangent.
  const Array dbias = use.if_wanted(2, [&] {
    const int64_t channels = cotangent.shape(1);
    return reshape(sum_to(cotangent, along_axis(cotangent.rank(), 1, channels)), {channels});
  });
  const Array second = direction == kFilter ? use.if_wanted(1, dy) : use.if_wanted(1, dw);
  const Array first = direction == kData ? use.if_wanted(0, dy) : use.if_wanted(0, dx);
  return Arrays{first, second, dbias};
}

Dims Conv::result_order(std::span<const Layout> inputs, const Result& result) const {
  return direction == kFilter ? Dims::range(result.rank()) : WindowOp::result_order(inputs, result);
}

Conv check_conv(const Dims& x_shape, const Dims& w_shape, const ConvOptions& options,
                const char* x_name, const char* w_name) {
  check_ranks(x_shape, w_shape, options.groups, x_name, w_name);
  require(x_shape[1] == w_shape[1] * options.groups, x_name, " of shape ", x_shape, " has ",
          x_shape[1], " channels, but ", w_name, " of shape ", w_shape,
          " with groups=", options.groups, " takes ", w_shape[1] * options.groups);
  const Window window = Window::make(w_shape.from(2), options.stride, options.dilation);
  return {kForward, window.padded(options.padding, x_shape.from(2)), options.groups, x_shape,
          w_shape};
}

void check_bias(const Array& bias, int64_t channels) {
  if (bias) {
    require(bias.shape() == Dims{channels}, "bias must have shape ", Dims{channels}, ", got ",
            bias.shape());
  }
}

Array conv(Array x, Array w, Array bias, const ConvOptions& options, const std::string& algorithm) {
  promote_floats({{"x", x}, {"w", w}, {"bias", bias}});
  const Conv op = check_conv(x.shape(), w.shape(), options);
  check_bias(bias, w.shape(0));
  return run(op, kForward, x, w, bias, algorithm);
}

Array conv_grad_input(Array dy, Array w, const Dims& input_shape, const ConvOptions& options,
                      const std::string& algorithm) {
  promote_floats({{"dy", dy}, {"w", w}});
  const Conv op = check_conv(input_shape, w.shape(), options, "input_shape", "w");
  check_dy(op, dy);
  return run(op, kData, dy, w, {}, algorithm);
}

Array conv_grad_weight(Array x, Array dy, const Dims& weight_shape, const ConvOptions& options,
                       const std::string& algorithm) {
  promote_floats({{"x", x}, {"dy", dy}});
  const Conv op = check_conv(x.shape(), weight_shape, options, "x", "weight_shape");
  check_dy(op, dy);
  return run(op, kFilter, x, dy, {}, algorithm);
}

Array conv_transpose(Array x, Array w, Array bias, const Dims& output_padding,
                     const ConvOptions& options, const std::string& algorithm) {
  promote_floats({{"x", x}, {"w", w}, {"bias", bias}});
  check_ranks(x.shape(), w.shape(), options.groups, "x", "w");
  require(x.shape(1) == w.shape(0), "x of shape ", x.shape(), " has ", x.shape(1),
          " channels, but w of shape ", w.shape(), " takes ", w.shape(0));
  Window window = Window::make(w.shape().from(2), options.stride, options.dilation);
  const Dims extra = per_axis("output_padding", output_padding, window.rank(), 0);

  Dims enlarged = x.shape().from(2);
  for (int axis = 0; axis < window.rank(); ++axis) {
    check_size({enlarged[axis], window.stride[axis]});
    enlarged[axis] *= window.stride[axis];
  }
  window = window.padded(options.padding, enlarged);

  Dims shape{x.shape(0), w.shape(1) * options.groups};
  Dims unseen{0, 0};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.stride[axis];
    require(extra[axis] < (options.padding.same ? 1 : std::max(stride, window.dilation[axis])),
            "output_padding must be less than stride or dilation, and 0 with 'same', got ", extra);
    const int64_t natural = enlarged[axis] - stride + window.reach(axis) - window.before[axis] -
                            window.after[axis] + extra[axis];
    shape.push_back(options.padding.same ? enlarged[axis] : natural);
    require(shape.back() > 0 && enlarged[axis] > 0, "x of shape ", x.shape(),
            " gives no output with this padding");
    // A whole stride of output padding is room for a window that x does not have.
    unseen.push_back(extra[axis] / stride);
  }
  check_bias(bias, shape[1]);
  if (std::ranges::max(unseen) > 0) {
    x = pad(x, Dims::filled(x.rank(), 0), unseen);
  }
  Conv op(kData, window, options.groups, shape, w.shape());
  op.is_transposed = true;
  check_size(op.y_shape());
  return run(op, kData, x, w, bias, algorithm);
}

}  // namespace gpuops::ops
