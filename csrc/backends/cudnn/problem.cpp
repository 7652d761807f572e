#include "backends/cudnn/problem.h"

namespace gpuops::cudnn {

ConvProblem::ConvProblem(const ops::Conv& conv, DType dtype, bool is_channels_last,
                         Epilogue epilogue)
    : direction(conv.direction),
      is_channels_last(is_channels_last),
      epilogue(epilogue),
      groups(conv.groups) {
  const auto spatial = [](const Dims& sizes, int64_t fill) {
    return sizes.size() == 1 ? Dims{fill, sizes[0]} : sizes;
  };
  const auto layout = [&](DType type, const Dims& shape) {
    const Dims full = join(shape.first(2), spatial(shape.from(2), 1));
    return Layout::dense({type, full}, order(full.size()));
  };
  x = layout(dtype, conv.x_shape);
  w = layout(dtype, conv.w_shape);
  y = layout(is_float(dtype) ? dtype : DType::Int32, conv.y_shape());
  stride = spatial(conv.window.stride, 1);
  dilation = spatial(conv.window.dilation, 1);
  padding = spatial(conv.window.before, 0);
}

const Layout& ConvProblem::result() const {
  if (direction == AlgorithmKind::ConvForward) {
    return y;
  }
  return direction == AlgorithmKind::ConvBackwardData ? x : w;
}

Layout ConvProblem::third() const {
  return epilogue != Epilogue::ReluGrad
             ? Layout::dense({y.dtype, ops::along_axis(y.rank(), 1, y.shape[1])}, order(y.rank()))
             : x;
}

std::string ConvProblem::key() const {
  Description key(Description::Style::Key);
  key.add("direction", name_of(direction)).add("channels_last", is_channels_last);
  key.add("epilogue", static_cast<int>(epilogue));
  key.add("x", x.type()).add("w", w.type()).add("tensor_cores", may_use_tensor_cores(x.dtype));
  key.add("stride", stride).add("dilation", dilation).add("padding", padding);
  return key.str();
}

}  // namespace gpuops::cudnn
