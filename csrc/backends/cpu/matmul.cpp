#include "backends/cpu/gemm.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {

void plan_matmul(Planner& planner) {
  const Operand a = planner.input(0);
  const Operand b = planner.input(1);
  const Operand c = planner.row_major_output(0);
  const int row_axis = c.rank() - 2;
  const Dims batch = c.shape.first(row_axis);
  const double work = double(c.size()) * double(a.shape.back()) / 16;
  with_float_type(c.dtype, [&]<class T>(T) {
    planner.add_step(
        "packed matrix product", [=, &kernels = planner.kernels()](const Frame& frame) {
          const auto multiply = [&](Range range) {
            for (int64_t position = range.begin; position < range.end; ++position) {
              const Dims index = unravel(position, batch);
              const auto matrix = [&](const Operand& operand) {
                return Matrix<T>{frame.at<T>(operand) + dot(index, operand.strides),
                                 operand.strides[row_axis], operand.strides.back()};
              };
              gemm<T>(kernels, {c.shape[row_axis], c.shape.back(), a.shape.back(), matrix(a),
                                matrix(b), matrix(c)});
            }
          };
          // With few products, each one is shared out instead.
          parallel_ranges(batch.product(), batch.product() >= thread_count() ? work : 0, multiply);
        });
  });
}

}  // namespace gpuops::cpu
