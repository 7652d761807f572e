// 8-bit convolution, and conversion to and from 8 bits.
#pragma once

#include "ops/conv.h"

namespace gpuops::ops {

inline bool is_8_bit(DType dtype) {
  return dtype == DType::Int8 || dtype == DType::UInt8;
}

// The inputs are those of DirectML's descriptor. Scales are float32, zero points have the type of
// their array, and the bias is int32. w's scale and zero point and the bias have shape (K,); the
// other scales and zero points are scalars.
struct QuantizedConv final : WindowOp {
  enum Input { X, XScale, XZero, W, WScale, WZero, YScale, YZero, Bias };

  QuantizedConv(const Window& window, int64_t groups) : WindowOp(window), groups(groups) {}
  std::string_view name() const override { return "quantized_conv"; }
  void describe(Description& description) const override;
  std::optional<Arrays> lower(const Arrays& inputs) const override;
  // y, from the exact sums with their bias.
  static Array requantize(const Arrays& inputs, const Array& sums);

  int64_t groups;
};

// Zero points and the bias may be null, here and below.
Array quantized_conv(const Array& x, const Array& x_scale, const Array& x_zero_point,
                     const Array& w, const Array& w_scale, const Array& w_zero_point,
                     const Array& y_scale, const Array& y_zero_point, const Array& bias,
                     const ConvOptions& options);
// The result has `dtype`, else the zero point's type if that is int8 or uint8, else uint8.
Array quantize(Array x, const Array& scale, const Array& zero_point,
               const std::optional<int64_t>& axis, const std::optional<DType>& dtype);
Array dequantize(const Array& q, const Array& scale, const Array& zero_point,
                 const std::optional<int64_t>& axis);
// A scale and a zero point that cover x and represent 0 exactly.
Arrays quantization_params(Array x, DType dtype, const std::optional<int64_t>& axis,
                           bool symmetric);

}  // namespace gpuops::ops
