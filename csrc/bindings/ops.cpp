// The ops. Defaults and documentation are in the Python package.
#include "bindings/call.h"
#include "ops/activation.h"
#include "ops/ctc.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/loss.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/reduce.h"
#include "ops/rnn.h"
#include "ops/softmax.h"

namespace gpuops::bindings {
namespace {

using ops::Padding;
using std::string;
using Axis = std::optional<int64_t>;

void bind_elementwise(py::module_& module) {
  for (int index = 0; index < static_cast<int>(Function::Where); ++index) {
    const auto function = static_cast<Function>(index);
    if (arity(function) == 1) {
      define_op(module, name_of(function), {"x"}, [=](Array x) { return ops::unary(function, x); });
    } else if (function != Function::Hash) {
      const bool is_gradient = function == Function::ReluGrad;
      define_op(module, name_of(function), {is_gradient ? "x" : "a", is_gradient ? "dy" : "b"},
                [=](Array a, Array b) { return ops::binary(function, a, b); });
    }
  }
  for (const auto operand : {ops::Operand::Primary, ops::Operand::Secondary}) {
    define_op(module,
              operand == ops::Operand::Primary ? "binary_primary_grad" : "binary_secondary_grad",
              {"op", "a", "b", "dy"}, [=](string op, Array a, Array b, Array dy) {
                return ops::binary_grad(operand, op, a, b, dy);
              });
  }
  define_op(module, "floor_divide", {"a", "b"}, ops::floor_divide);
  define_op(module, "where", {"condition", "a", "b"}, ops::where);
  define_op(module, "astype", {"x", "dtype"}, ops::astype);
  define_op(module, "gelu", {"x", "approximate"}, ops::gelu);
  define_op(module, "silu", {"x"}, ops::silu);
  define_op(module, "leaky_relu", {"x", "negative_slope"}, ops::leaky_relu);
  define_op(module, "clip", {"x", "min", "max"},
            [](Array x, Optional low, Optional high) { return ops::clip(x, low, high); });
  define_op(module, "stop_gradient", {"x"}, [](Array x) { return x.detached(); });
}

void bind_shapes(py::module_& module) {
  define_op(module, "sum", {"x", "axis", "keepdims"}, ops::sum);
  define_op(module, "mean", {"x", "axis", "keepdims"}, ops::mean);
  define_op(module, "max", {"x", "axis", "keepdims"}, ops::max);
  define_op(module, "min", {"x", "axis", "keepdims"}, ops::min);
  define_op(module, "argmax", {"x", "axis", "keepdims"}, ops::argmax);
  define_op(module, "reshape", {"x", "shape"}, ops::reshape);
  define_op(module, "broadcast_to", {"x", "shape"}, ops::broadcast_to);
  define_op(module, "transpose", {"x", "axes"}, ops::transpose);
  define_op(module, "concatenate", {"arrays", "axis"}, ops::concatenate);
  define_op(module, "pad", {"x", "pad_width", "pad_width", "constant_values"}, ops::pad);
  define_op(module, "take", {"x", "indices", "axis"}, ops::take);
  define_op(module, "slice", {"x", "start", "step", "shape"},
            [](Array x, Dims start, Dims step, Dims shape) {
              return ops::slice(x, {start, step, shape});
            });
}

void bind_convolutions(py::module_& module) {
  define_op(module, "conv",
            {"x", "w", "bias", "stride", "padding", "dilation", "groups", "algorithm"},
            [](Array x, Array w, Optional bias, Dims stride, Padding padding, Dims dilation,
               int64_t groups, string algorithm) {
              return ops::conv(x, w, bias, {stride, padding, dilation, groups}, algorithm);
            });
  const auto gradient = [](decltype(ops::conv_grad_input)* function) {
    return [=](Array first, Array second, Dims shape, Dims stride, Padding padding, Dims dilation,
               int64_t groups, string algorithm) {
      return function(first, second, shape, {stride, padding, dilation, groups}, algorithm);
    };
  };
  define_op(module, "conv_grad_input",
            {"dy", "w", "input_shape", "stride", "padding", "dilation", "groups", "algorithm"},
            gradient(ops::conv_grad_input));
  define_op(module, "conv_grad_weight",
            {"x", "dy", "weight_shape", "stride", "padding", "dilation", "groups", "algorithm"},
            gradient(ops::conv_grad_weight));
  define_op(
      module, "conv_transpose",
      {"x", "w", "bias", "output_padding", "stride", "padding", "dilation", "groups", "algorithm"},
      [](Array x, Array w, Optional bias, Dims output_padding, Dims stride, Padding padding,
         Dims dilation, int64_t groups, string algorithm) {
        return ops::conv_transpose(x, w, bias, output_padding, {stride, padding, dilation, groups},
                                   algorithm);
      });
  define_op(module, "max_pool", {"x", "kernel", "stride", "padding"}, ops::max_pool);
  define_op(module, "avg_pool", {"x", "kernel", "stride", "padding"}, ops::avg_pool);
}

void bind_quantization(py::module_& module) {
  define_op(module, "quantized_conv",
            {"x", "x_scale", "x_zero_point", "w", "w_scale", "w_zero_point", "y_scale",
             "y_zero_point", "bias", "stride", "padding", "dilation", "groups"},
            [](Array x, Array x_scale, Optional x_zero, Array w, Array w_scale, Optional w_zero,
               Array y_scale, Optional y_zero, Optional bias, Dims stride, Padding padding,
               Dims dilation, int64_t groups) {
              return ops::quantized_conv(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero,
                                         bias, {stride, padding, dilation, groups});
            });
  define_op(module, "quantize", {"x", "scale", "zero_point", "axis", "dtype"},
            [](Array x, Array scale, Optional zero, Axis axis, std::optional<DType> dtype) {
              return ops::quantize(x, scale, zero, axis, dtype);
            });
  define_op(module, "dequantize", {"q", "scale", "zero_point", "axis"},
            [](Array q, Array scale, Optional zero, Axis axis) {
              return ops::dequantize(q, scale, zero, axis);
            });
  define_op(module, "quantization_params", {"x", "dtype", "axis", "symmetric"},
            ops::quantization_params);
}

void bind_sequences(py::module_& module) {
  for (const Cell kind : {Cell::Lstm, Cell::Gru, Cell::Tanh}) {
    define_op(module, kind == Cell::Tanh ? "rnn" : name_of(kind),
              {"x", "weights", "state", "lengths", "bidirectional", "batch_first", "dropout",
               "seed", "algorithm", "nonlinearity"},
              [=](Array x, std::vector<Arrays> weights, Arrays state, Optional lengths,
                  bool bidirectional, bool batch_first, double dropout, Optional seed,
                  string algorithm, const string& nonlinearity) {
                require(nonlinearity == "tanh" || nonlinearity == "relu",
                        "nonlinearity must be 'tanh' or 'relu', got '", nonlinearity, "'");
                return ops::recurrent(nonlinearity == "relu" ? Cell::Relu : kind, x, weights, state,
                                      {lengths, bidirectional, batch_first, dropout, seed},
                                      algorithm);
              });
  }
  define_op(module, "ctc_loss",
            {"logits", "targets", "input_lengths", "target_lengths", "blank", "reduction",
             "zero_infinity", "algorithm"},
            ops::ctc_loss);
}

void bind_layers(py::module_& module) {
  define_op(module, "matmul", {"a", "b"}, ops::matmul);
  define_op(module, "linear", {"x", "w", "bias"},
            [](Array x, Array w, Optional bias) { return ops::linear(x, w, bias); });
  define_op(module, "softmax", {"x", "axis"}, ops::softmax);
  define_op(module, "log_softmax", {"x", "axis"}, ops::log_softmax);
  define_op(module, "cross_entropy", {"logits", "labels", "reduction", "ignore_index"},
            ops::cross_entropy);
  define_op(module, "dropout", {"x", "p", "seed"}, ops::dropout);
  define_op(module, "batch_norm",
            {"x", "scale", "bias", "running_mean", "running_var", "training", "momentum", "eps"},
            [](Array x, Optional scale, Optional bias, Optional mean, Optional variance,
               bool training, Array momentum, double eps) {
              return ops::batch_norm(x, scale, bias, mean, variance, training, momentum, eps);
            });
  define_op(module, "layer_norm", {"x", "scale", "bias", "eps"},
            [](Array x, Optional scale, Optional bias, double eps) {
              return ops::layer_norm(x, scale, bias, eps);
            });
}

}  // namespace

void bind_ops(py::module_& module) {
  bind_elementwise(module);
  bind_shapes(module);
  bind_convolutions(module);
  bind_quantization(module);
  bind_sequences(module);
  bind_layers(module);
}

}  // namespace gpuops::bindings
