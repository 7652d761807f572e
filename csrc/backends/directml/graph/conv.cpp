// Convolution and its data gradient. The weight gradient is lowered to a forward convolution.
#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"
#include "backends/directml/graph/window.h"

namespace gpuops::directml {
namespace {

// Backwards, the windows cover some stretch of the padded input, and DirectML crops the padding
// from that. A stride may leave the last cells uncovered: then less is cropped, or zeros are added.
struct Cropping {
  explicit Cropping(const ops::Conv& op) : window(with_height(op.window)) {
    const Dims x_shape = with_height(op.x_shape);
    const Dims y_shape = with_height(op.y_shape());
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t covered =
          (y_shape[2 + axis] - 1) * window.stride[axis] + window.reach(axis) - window.before[axis];
      is_possible &= covered > 0;
      if (op.direction == AlgorithmKind::ConvForward) {
        zeros.push_back(0);
      } else {
        window.after[axis] = std::max<int64_t>(covered - x_shape[2 + axis], 0);
        zeros.push_back(std::max<int64_t>(x_shape[2 + axis] - covered, 0));
      }
    }
  }

  ops::Window window;
  Dims zeros;
  bool is_possible = true;
};

}  // namespace

bool is_native(const ops::Conv& op) {
  return op.direction == AlgorithmKind::ConvForward ||
         (op.direction == AlgorithmKind::ConvBackwardData && Cropping(op).is_possible);
}

Value conv(const ops::Conv& op, const Values& inputs) {
  const bool is_forward = op.direction == AlgorithmKind::ConvForward;
  const Dims shape = op.result_shape();
  const Cropping cropping(op);
  const ops::Window& window = cropping.window;
  const Value x = with_height(inputs[0]);
  const auto bias =
      inputs.size() > 2 ? std::optional(per_channel(inputs[2], x.rank())) : std::nullopt;
  // Nothing says whether the added zeros get the bias.
  const bool adds_later = bias && std::ranges::max(cropping.zeros) > 0;

  Operator node(*x.builder);
  const Value y =
      node.add(dml::Convolution{.InputTensor = node.input(x),
                                .FilterTensor = node.weight(with_height(inputs[1])),
                                .BiasTensor = node.weight(adds_later ? std::nullopt : bias),
                                .OutputTensor = node.output(image_layout(x, x.dtype, shape)),
                                .Mode = DML_CONVOLUTION_MODE_CROSS_CORRELATION,
                                .Direction = is_forward ? DML_CONVOLUTION_DIRECTION_FORWARD
                                                        : DML_CONVOLUTION_DIRECTION_BACKWARD,
                                .DimensionCount = static_cast<UINT>(window.rank()),
                                .Strides = node.list(window.stride),
                                .Dilations = node.list(window.dilation),
                                .StartPadding = node.list(window.before),
                                .EndPadding = node.list(window.after),
                                .OutputPadding = node.list(cropping.zeros),
                                .GroupCount = static_cast<UINT>(op.groups)});
  return reshape(adds_later ? compute<dml::AddAndActivate>(y, *bias) : y, shape);
}

}  // namespace gpuops::directml
