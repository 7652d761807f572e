#include <limits>

#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"
#include "backends/directml/graph/window.h"

namespace gpuops::directml {
namespace {

using Limits = std::numeric_limits<float>;

Value pool(const Value& x, const ops::Window& window) {
  const Dims shape = window.output_shape(x.shape, x.shape[1]);
  Operator node(*x.builder);
  return node.add(dml::MaxPooling{.InputTensor = node.input(x),
                                  .OutputTensor = node.output(image_layout(x, x.dtype, shape)),
                                  .OutputIndicesTensor = nullptr,
                                  .DimensionCount = static_cast<UINT>(window.rank()),
                                  .Strides = node.list(window.stride),
                                  .WindowSize = node.list(window.kernel),
                                  .StartPadding = node.list(window.before),
                                  .EndPadding = node.list(window.after),
                                  .Dilations = node.list(window.dilation)});
}

}  // namespace

bool is_native(const ops::MaxPool&, DType dtype) {
  return is_float(dtype) || size_of(dtype) == 1;
}

bool is_native(const ops::MaxPoolGrad& op, DType dtype) {
  return op.window.rank() <= 2 && dtype == DType::Float32;
}

Value max_pool(const ops::MaxPool& op, const Value& x) {
  const ops::Window window = with_height(op.window);
  const Value image = with_height(x);
  Value y = pool(image, window);
  if (is_float(x.dtype)) {
    y = pick(pool(test<dml::IsNan>(image), window), like(x, double{Limits::quiet_NaN()}), y);
  }
  return reshape(y, op.window.output_shape(x.shape, x.shape[1]));
}

Value max_pool_grad(const ops::MaxPoolGrad& op, const Value& x, const Value& dy) {
  // Only the order of the cells matters, and NaN is to be above all others.
  const Value ranks = pick(test<dml::IsNan>(x), like(x, double{Limits::infinity()}),
                           compute<dml::Min>(x, like(x, double{Limits::max()})));
  const ops::Window window = with_height(op.window);
  const Value image = with_height(ranks);
  Operator node(*x.builder);
  const Value dx = node.add(dml::MaxPoolingGrad{
      .InputTensor = node.input(image),
      .InputGradientTensor = node.input(with_height(dy)),
      .OutputGradientTensor = node.output(image_layout(image, x.dtype, x.shape)),
      .DimensionCount = 2,
      .Strides = node.list(window.stride),
      .WindowSize = node.list(window.kernel),
      .StartPadding = node.list(window.before),
      .EndPadding = node.list(window.after),
      .Dilations = node.list(window.dilation)});
  return reshape(dx, x.shape);
}

}  // namespace gpuops::directml
