// Plans the kernels that slide a window: max pooling and exact 8-bit convolution.
#include "backends/kernels/kernel.h"
#include "ops/pool.h"
#include "ops/quantized.h"

namespace gpuops::kernels {
namespace {

// Fills the front of `to` where there are fewer than three spatial axes.
void copy_spatial(const Dims& from, Long* to, Long fill) {
  std::ranges::copy(from, std::fill_n(to, 3 - from.size(), fill));
}

Volume volume_of(const Layout& layout) {
  Volume volume{{layout.shape[0], layout.shape[1]}, {layout.strides[0], layout.strides[1]}};
  copy_spatial(layout.shape.from(2), volume.shape + 2, 1);
  copy_spatial(layout.strides.from(2), volume.strides + 2, 1);
  return volume;
}

}  // namespace

WindowSizes sizes_of(const ops::Window& window, const Layout& x, const Layout& y, int64_t groups) {
  WindowSizes sizes{.x = volume_of(x), .y = volume_of(y), .groups = groups};
  copy_spatial(window.kernel, sizes.taps, 1);
  copy_spatial(window.stride, sizes.stride, 1);
  copy_spatial(window.dilation, sizes.dilation, 1);
  copy_spatial(window.before, sizes.before, 0);
  return sizes;
}

void plan_max_pool(Planner& planner) {
  const ops::WindowOp& op = *planner.node().as<ops::WindowOp>();
  const Dims order = planner.input(0).order();
  std::vector<Operand> arrays;
  for (size_t index = 0; index < planner.node().inputs.size(); ++index) {
    arrays.push_back(planner.dense_input(index, order));
  }
  arrays.push_back(planner.output(0, order));
  const std::string function = text(op.name(), '<', type_name(arrays[0].dtype), '>');
  planner.add_kernel("a lane for each element", {"pool", {}, function, {}, "WindowSizes"}, arrays,
                     1, sizes_of(op.window, arrays[0], arrays[1], 1), arrays.back().size());
}

void plan_quantized_conv(Planner& planner) {
  using Op = ops::QuantizedConv;
  const Op& op = *planner.node().as<Op>();
  const Dims order = channels_last(planner.output_type(0).rank());
  std::vector<Operand> arrays;
  for (size_t index = 0; index < planner.node().inputs.size(); ++index) {
    arrays.push_back(index == Op::X || index == Op::W ? planner.dense_input(index, order)
                                                      : planner.row_major_input(index));
  }
  const Operand y = arrays.emplace_back(planner.output(0, order));
  const int64_t depth = arrays[Op::W].shape[1];
  const std::string function = text("quantized_conv<", type_name(arrays[Op::X].dtype), ", ",
                                    type_name(arrays[Op::W].dtype), ", ", type_name(y.dtype), ", ",
                                    depth % 16 == 0  ? 16
                                    : depth % 4 == 0 ? 4
                                                     : 1,
                                    '>');
  planner.add_kernel("direct, in integers", {"quantized", {}, function, {}, "WindowSizes"}, arrays,
                     1, sizes_of(op.window, arrays[Op::X], y, op.groups), y.size());
}

}  // namespace gpuops::kernels
