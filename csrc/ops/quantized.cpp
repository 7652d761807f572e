#include "ops/quantized.h"

#include <cmath>

#include "core/backend.h"
#include "ops/activation.h"
#include "ops/composite.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/reduce.h"

namespace gpuops::ops {
namespace {

struct CheckScales final : HostOp {
  CheckScales(const char* op, const char* argument) : op(op), argument(argument) {}
  std::string_view name() const override { return "check_scales"; }

  void describe(Description& description) const override {
    description.add("op", op).add("argument", argument);
  }

  std::optional<Arrays> gradient(const Backward& use) const override { return use.cotangents; }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override {
    std::copy_n(inputs[0].data<float>(), inputs[0].size(), outputs[0].data<float>());
    check(outputs[0]);
  }

  void check(const Tensor& scales) const {
    for (const float scale : std::span(scales.data<float>(), scales.size())) {
      if (!(scale > 0 && std::isfinite(scale))) {
        throw Error(ErrorKind::Value, text(argument, " must be positive and finite, got ", scale))
            .in(op);
      }
    }
  }

  const char* op;
  const char* argument;
};

bool is_readable_constant(const Array& array) {
  return !array.is_traced() && array.tensor().buffer->packed &&
         &array.tensor().device() == &host() && array.tensor().is_dense(array.tensor().order());
}

void require_8_bit(const char* name, DType dtype) {
  require_type(is_8_bit(dtype), name, " must be int8 or uint8, got ", dtype);
}

// Brings the scales and zero points of one op to their types and to `shape`, which holds one value
// or one for each channel.
struct Parameters {
  const char* op;
  Dims shape;

  Array scale(const char* name, const Array& given) const {
    require_type(is_float(given.dtype()) || given.is_weak(), name, " must have a float type, got ",
                 given.dtype());
    const Array values = astype(given, DType::Float32);
    const CheckScales check(op, name);
    if (given.number()) {  // A compiled function need not check it at every call.
      check.check(Array::literal(*given.number(), DType::Float32).tensor());
      return fit(name, values);
    }
    if (is_readable_constant(values)) {  // It cannot change, so it needs no private copy.
      check.check(values.tensor());
      return fit(name, values);
    }
    return fit(name, apply_op(CheckScales(check), {values}, values.type()));
  }

  Array integers(const char* name, const Array& given, DType dtype) const {
    if (!given) {
      return zeros({dtype, shape});
    }
    if (given.dtype() == dtype) {
      return fit(name, given);
    }
    if (const auto* number = given.number() ? std::get_if<int64_t>(&*given.number()) : nullptr;
        number && range_of(dtype).contains(*number)) {
      return full({dtype, shape}, *number);
    }
    const Bounds bounds{op, name, range_of(dtype).lowest, range_of(dtype).highest};
    return fit(name, astype(checked(given, bounds), dtype));
  }

  Array fit(const char* name, const Array& values) const {
    if (values.size() == 1) {
      return broadcast_to(reshape(values, {}), shape);
    }
    require(shape.product() > 1, name, " must be one number, got shape ", values.shape());
    require(values.size() == shape.product() && values.shape().contains(values.size()), name,
            " must be one number or one for each of ", shape.product(), " channels, got shape ",
            values.shape());
    return reshape(values, shape);
  }
};

Dims parameter_shape(const Array& x, const std::optional<int64_t>& axis) {
  if (!axis) {
    return {};
  }
  const int along = normalize_axis(*axis, x.rank());
  return along_axis(x.rank(), along, x.shape(along));
}

DType type_of_zero_point(const Array& zero_point, DType otherwise) {
  return zero_point && is_8_bit(zero_point.dtype()) ? zero_point.dtype() : otherwise;
}

Array saturate(const Array& real, const Array& zero_point, DType dtype) {
  const Array shifted = unary(Function::Round, real) + zero_point;
  return astype(
      clip(shifted, Term(range_of(dtype).lowest).array, Term(range_of(dtype).highest).array),
      dtype);
}

Array centered(const Array& q, const Array& zero_point) {
  return astype(q, DType::Int64) - astype(zero_point, DType::Int64);
}

}  // namespace

void QuantizedConv::describe(Description& description) const {
  WindowOp::describe(description);
  description.add("groups", groups);
}

// A float convolution would not be exact, so this multiplies and sums integers, tap by tap.
std::optional<Arrays> QuantizedConv::lower(const Arrays& in) const {
  const int rank = in[X].rank();
  const int64_t channels = in[W].shape(0);
  const int64_t depth = in[W].shape(1);
  const Dims shape = window.output_shape(in[X].shape(), channels);
  const auto per_channel = [&](Input input, int axis) {
    return reshape(in[input], along_axis(rank, axis, channels));
  };
  const Array x = window.pad(centered(in[X], in[XZero]));
  const Array w = centered(in[W], per_channel(WZero, 0));

  Array total = astype(per_channel(Bias, 1), DType::Int64);
  for_each_index(window.kernel, [&](const Dims& tap) {
    const Array seen =
        reshape(slice(x, window.seen_by(tap, x.shape(), shape)), {shape[0], groups, 1, depth, -1});
    const Region one_tap{join({0, 0}, tap), Dims::filled(rank, 1),
                         join({channels, depth}, Dims::filled(window.rank(), 1))};
    const Array weights = reshape(slice(w, one_tap), {groups, channels / groups, depth, 1});
    total = total + reshape(sum(seen * weights, Dims{3}, false), shape);
  });
  return Arrays{requantize(in, total)};
}

Array QuantizedConv::requantize(const Arrays& in, const Array& sums) {
  const Array w_scale = reshape(in[WScale], along_axis(sums.rank(), 1, sums.shape(1)));
  const Array multiplier = in[XScale] * w_scale / in[YScale];
  return saturate(astype(sums, DType::Int32) * multiplier, in[YZero], in[YZero].dtype());
}

Array quantized_conv(const Array& x, const Array& x_scale, const Array& x_zero_point,
                     const Array& w, const Array& w_scale, const Array& w_zero_point,
                     const Array& y_scale, const Array& y_zero_point, const Array& bias,
                     const ConvOptions& options) {
  require_8_bit("x", x.dtype());
  require_8_bit("w", w.dtype());
  const Conv geometry = check_conv(x.shape(), w.shape(), options);
  check_bias(bias, w.shape(0));
  const DType y_type = type_of_zero_point(y_zero_point, x.dtype());
  const Parameters single{"quantized_conv", {}};
  const Parameters per_channel{"quantized_conv", {w.shape(0)}};
  const Arrays inputs{x,
                      single.scale("x_scale", x_scale),
                      single.integers("x_zero_point", x_zero_point, x.dtype()),
                      w,
                      per_channel.scale("w_scale", w_scale),
                      per_channel.integers("w_zero_point", w_zero_point, w.dtype()),
                      single.scale("y_scale", y_scale),
                      single.integers("y_zero_point", y_zero_point, y_type),
                      per_channel.integers("bias", bias, DType::Int32)};
  return apply_op(QuantizedConv(geometry.window, options.groups), inputs,
                  {y_type, geometry.y_shape()});
}

Array quantize(Array x, const Array& scale, const Array& zero_point,
               const std::optional<int64_t>& axis, const std::optional<DType>& dtype) {
  promote_floats({{"x", x}});
  const DType type = dtype.value_or(type_of_zero_point(zero_point, DType::UInt8));
  require_8_bit("dtype", type);
  const Parameters parameters{"quantize", parameter_shape(x, axis)};
  const Arrays inputs{x, parameters.scale("scale", scale),
                      parameters.integers("zero_point", zero_point, type)};
  return composite("quantize", {}, inputs, {type, x.shape()}, [=](const Arrays& in) {
    return saturate(in[0] / astype(in[1], in[0].dtype()), in[2], type);
  });
}

Array dequantize(const Array& q, const Array& scale, const Array& zero_point,
                 const std::optional<int64_t>& axis) {
  require_type(is_integer(q.dtype()), "q must hold integers, got ", q.dtype());
  const Parameters parameters{"dequantize", parameter_shape(q, axis)};
  const Arrays inputs{q, parameters.scale("scale", scale),
                      parameters.integers("zero_point", zero_point, q.dtype())};
  return composite("dequantize", {}, inputs, {DType::Float32, q.shape()}, [](const Arrays& in) {
    const bool exact_in_float = is_8_bit(in[0].dtype());
    return (exact_in_float ? astype(in[0], DType::Float32) - in[2] : centered(in[0], in[2])) *
           in[1];
  });
}

Arrays quantization_params(Array x, DType dtype, const std::optional<int64_t>& axis,
                           bool symmetric) {
  promote_floats({{"x", x}});
  require_8_bit("dtype", dtype);
  require(x.size() > 0, "x must not be empty, got shape ", x.shape());
  Dims axes = Dims::range(x.rank());
  if (axis) {
    const int kept = normalize_axis(*axis, x.rank());
    axes = join(axes.first(kept), axes.from(kept + 1));
  }
  const Array high = maximum(astype(max(x, axes, false), DType::Float32), 0);
  const Array low = minimum(astype(min(x, axes, false), DType::Float32), 0);
  const Array step = symmetric ? maximum(high, -low) / 127 : (high - low) / 255;
  const Array scale = pick(equal(step, 0), 1, step);
  const int64_t lowest = range_of(dtype).lowest;
  if (symmetric) {
    return {scale, copy(full({dtype, scale.shape()}, lowest + 128))};
  }
  return {scale, saturate(-low / scale, scalar(lowest, dtype), dtype)};
}

}  // namespace gpuops::ops
