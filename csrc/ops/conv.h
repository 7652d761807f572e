// Convolution in one to three dimensions, with both gradients.
#pragma once

#include "ops/window.h"

namespace gpuops::ops {

// Relates x (N, C, ...), w (K, C / groups, ...) and y (N, K, ...). Each direction computes one of
// the three from the other two:
//
//   ConvForward         (x, w[, bias]) -> y
//   ConvBackwardData    (y, w[, bias]) -> x
//   ConvBackwardFilter  (x, y)         -> w
struct Conv final : WindowOp {
  Conv(AlgorithmKind direction, const Window& window, int64_t groups, const Dims& x_shape,
       const Dims& w_shape)
      : WindowOp(window),
        direction(direction),
        groups(groups),
        x_shape(x_shape),
        w_shape(w_shape) {}

  std::string_view name() const override;
  void describe(Description& description) const override;
  // The two gradients as forward convolutions. Forward convolution is a primitive.
  std::optional<Arrays> lower(const Arrays& inputs) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;
  Dims result_order(std::span<const Layout> inputs, const Result& result) const override;
  std::optional<AlgorithmKind> algorithm_kind() const override { return direction; }

  Dims y_shape() const { return window.output_shape(x_shape, w_shape[0]); }

  Dims result_shape() const;

  AlgorithmKind direction;
  int64_t groups;
  Dims x_shape;
  Dims w_shape;
  bool is_transposed = false;  // Whether the user called it conv_transpose. It only names the op.
};

struct ConvOptions {
  Dims stride;
  Padding padding;
  Dims dilation;
  int64_t groups;
};

// Checks that the shapes and options make a forward convolution. The names are for errors.
Conv check_conv(const Dims& x_shape, const Dims& w_shape, const ConvOptions& options,
                const char* x_name = "x", const char* w_name = "w");
void check_bias(const Array& bias, int64_t channels);

Array conv(Array x, Array w, Array bias, const ConvOptions& options, const std::string& algorithm);
Array conv_grad_input(Array dy, Array w, const Dims& input_shape, const ConvOptions& options,
                      const std::string& algorithm);
Array conv_grad_weight(Array x, Array dy, const Dims& weight_shape, const ConvOptions& options,
                       const std::string& algorithm);
Array conv_transpose(Array x, Array w, Array bias, const Dims& output_padding,
                     const ConvOptions& options, const std::string& algorithm);

}  // namespace gpuops::ops
