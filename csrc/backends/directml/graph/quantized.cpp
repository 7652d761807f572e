#include "backends/directml/graph/nodes.h"
#include "backends/directml/graph/window.h"

namespace gpuops::directml {

bool is_native(const ops::QuantizedConv& op, DML_FEATURE_LEVEL level) {
  return op.window.rank() <= 2 && (op.groups == 1 || level >= kLevelWithRightGroups);
}

Value quantized_conv(const ops::QuantizedConv& op, const Values& inputs) {
  using enum ops::QuantizedConv::Input;
  // The filter's scale and zero point get one shape: a single number only if both are.
  const bool is_per_tensor = inputs[WScale].strides[0] == 0 && inputs[WZero].strides[0] == 0;
  const auto parameter = [&](ops::QuantizedConv::Input which) -> std::optional<Value> {
    const Value& given = inputs[which];
    if (given.is_zero) {
      return std::nullopt;
    }
    const bool is_single = is_per_tensor && (which == WScale || which == WZero);
    return per_channel(is_single ? slice(given, 0, 0, 1) : given, 4);
  };
  const ops::Window window = with_height(op.window);
  const Dims shape = op.window.output_shape(inputs[X].shape, inputs[W].shape[0]);
  const Value x = with_height(inputs[X]);

  Operator node(*x.builder);
  const Value y = node.add(dml::QuantizedConvolution{
      .InputTensor = node.input(x),
      .InputScaleTensor = node.input(parameter(XScale)),
      .InputZeroPointTensor = node.input(parameter(XZero)),
      .FilterTensor = node.weight(with_height(inputs[W])),
      .FilterScaleTensor = node.weight(parameter(WScale)),
      .FilterZeroPointTensor = node.weight(parameter(WZero)),
      .BiasTensor = node.weight(parameter(Bias)),
      .OutputScaleTensor = node.input(parameter(YScale)),
      .OutputZeroPointTensor = node.input(parameter(YZero)),
      .OutputTensor = node.output(image_layout(x, inputs[YZero].dtype, shape)),
      .DimensionCount = 2,
      .Strides = node.list(window.stride),
      .Dilations = node.list(window.dilation),
      .StartPadding = node.list(window.before),
      .EndPadding = node.list(window.after),
      .GroupCount = static_cast<UINT>(op.groups)});
  return reshape(y, shape);
}

}  // namespace gpuops::directml
