// Convolution and its data gradient. The weight gradient is lowered to a forward convolution.
#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"
#include "backends/directml/graph/window.h"

namespace gpuops::directml {
namespace {

// Backwards, the windows cover some stretch of the padded input, and DirectML crops the padding
// from that. A stride may leave the last cells uncovered: then less is cropped, or the operator's
// output is smaller than the result.
struct Cropping {
  explicit Cropping(const ops::Conv& op)
      : window(with_height(op.window)), shape(with_height(op.result_shape())) {
    if (op.direction != AlgorithmKind::ConvBackwardData) {
      return;
    }
    const Dims y_shape = with_height(op.y_shape());
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t covered =
          (y_shape[2 + axis] - 1) * window.stride[axis] + window.reach(axis) - window.before[axis];
      is_possible &= covered > 0;
      window.after[axis] = std::max<int64_t>(covered - shape[2 + axis], 0);
      shape[2 + axis] = std::min(covered, shape[2 + axis]);
    }
  }

  ops::Window window;
  Dims shape;
  bool is_possible = true;
};

// One of `parts` equal runs of the groups. There is a bias if there are three inputs.
Value convolve_part(const ops::Conv& op, const Values& inputs, int64_t part, int64_t parts) {
  const auto share = [&](const Value& all, int axis) {
    const int64_t count = all.shape[axis] / parts;
    return slice(all, axis, part * count, count);
  };
  const Cropping cropping(op);
  const ops::Window& window = cropping.window;
  const Dims shape = cropping.shape.with(1, cropping.shape[1] / parts);
  const Value x = with_height(share(inputs[0], 1));
  const auto bias =
      inputs.size() > 2 ? std::optional(per_channel(share(inputs[2], 0), x.rank())) : std::nullopt;
  Operator node(*x.builder);
  return node.add(dml::Convolution{.InputTensor = node.input(x),
                                   .FilterTensor = node.weight(with_height(share(inputs[1], 0))),
                                   .BiasTensor = node.weight(bias),
                                   .OutputTensor = node.output(image_layout(x, x.dtype, shape)),
                                   .Mode = DML_CONVOLUTION_MODE_CROSS_CORRELATION,
                                   .Direction = op.direction == AlgorithmKind::ConvForward
                                                    ? DML_CONVOLUTION_DIRECTION_FORWARD
                                                    : DML_CONVOLUTION_DIRECTION_BACKWARD,
                                   .DimensionCount = static_cast<UINT>(window.rank()),
                                   .Strides = node.list(window.stride),
                                   .Dilations = node.list(window.dilation),
                                   .StartPadding = node.list(window.before),
                                   .EndPadding = node.list(window.after),
                                   .OutputPadding = node.list(Dims::filled(window.rank(), 0)),
                                   .GroupCount = static_cast<UINT>(op.groups / parts)});
}

Value convolve(const ops::Conv& op, const Values& inputs, DML_FEATURE_LEVEL level) {
  const int64_t parts = level < kLevelWithRightGroups ? op.groups : 1;
  Values outputs;
  for (int64_t part = 0; part < parts; ++part) {
    outputs.push_back(convolve_part(op, inputs, part, parts));
  }
  return concatenate(outputs, 1);
}

}  // namespace

bool is_native(const ops::Conv& op) {
  return op.direction != AlgorithmKind::ConvBackwardFilter && Cropping(op).is_possible;
}

Value conv(const ops::Conv& op, const Values& inputs, DML_FEATURE_LEVEL level) {
  const Dims shape = with_height(op.result_shape());
  if (Cropping(op).shape == shape) {
    return reshape(convolve(op, inputs, level), op.result_shape());
  }
  // Not by OutputPadding, since nothing says whether its zeros get a fused activation.
  const Value covered = convolve(op, {inputs[0], inputs[1]}, level);
  Value y = embed(covered, ops::Region::whole(covered.shape), shape);
  if (inputs.size() > 2) {
    y = compute<dml::AddAndActivate>(y, per_channel(inputs[2], y.rank()));
  }
  return reshape(y, op.result_shape());
}

}  // namespace gpuops::directml
