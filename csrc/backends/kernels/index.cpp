#include "ops/index.h"

#include "backends/kernels/kernel.h"

namespace gpuops::kernels {
namespace {

Kernel kernel_for(const char* function, DType dtype) {
  return {"index", {}, text(function, '<', type_name(dtype), '>'), {}, "IndexSizes"};
}

IndexSizes around(const Dims& shape, int axis, int64_t count) {
  return {shape.first(axis).product(), shape[axis], shape.from(axis + 1).product(), count, 0};
}

}  // namespace

void plan_iota(Planner& planner) {
  const Operand y = planner.row_major_output(0);
  planner.add_kernel("count", kernel_for("iota", y.dtype), {y}, 1, around({1}, 0, y.size()),
                     y.size());
}

void plan_gather(Planner& planner) {
  const Operand x = planner.row_major_input(0);
  const Operand indices = planner.row_major_input(1);
  const Operand y = planner.row_major_output(0);
  planner.add_kernel("copy slices", kernel_for("gather", y.dtype), {x, indices, y}, 1,
                     around(x.shape, planner.node().as<ops::Gather>()->axis, indices.size()),
                     y.size());
}

void plan_scatter(Planner& planner) {
  // Every lane reads all indices, so there should be no more lanes than a large GPU runs at once.
  constexpr int64_t kMostLanes = 1 << 18;
  const Operand slices = planner.row_major_input(0);
  const Operand indices = planner.row_major_input(1);
  const Operand y = planner.row_major_output(0);
  IndexSizes sizes = around(y.shape, planner.node().as<ops::Scatter>()->axis, indices.size());
  sizes.range = std::min<int64_t>(ceil_div(y.size(), kMostLanes), sizes.length);
  planner.add_kernel("add slices, in order", kernel_for("scatter", y.dtype), {slices, indices, y},
                     1, sizes, sizes.outer * sizes.inner * ceil_div(sizes.length, sizes.range));
}

}  // namespace gpuops::kernels
