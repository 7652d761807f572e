// Counting, gathering, scattering, and the checks on indices.
#include "ops/index.h"

#include <numeric>

#include "backends/cpu/copy.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {
namespace {

// A row-major array, seen as (outer, length, inner) around an axis.
struct Slices {
  Slices(const Dims& shape, int axis)
      : outer(shape.first(axis).product()),
        length(shape[axis]),
        inner(shape.from(axis + 1).product()) {}

  int64_t outer;
  int64_t length;
  int64_t inner;
};

double work_of(const Kernels& kernels, const Slices& slices, DType dtype) {
  return 4.0 * double(slices.outer * slices.length *
                      ceil_div(slices.inner * size_of(dtype), kernels.vector_bytes));
}

}  // namespace

void plan_iota(Planner& planner) {
  planner.add_step("count", [output = planner.row_major_output(0)](const Frame& frame) {
    std::iota(frame.at<int64_t>(output), frame.at<int64_t>(output) + output.size(), int64_t{0});
  });
}

void plan_host_op(Planner& planner) {
  std::vector<Operand> operands;
  const size_t inputs = planner.node().inputs.size();
  for (size_t index = 0; index < inputs; ++index) {
    operands.push_back(planner.row_major_input(index));
  }
  for (size_t index = 0; index < planner.node().outputs.size(); ++index) {
    operands.push_back(planner.row_major_output(index));
  }
  planner.add_step("check the values that arrive", [=, op = planner.node().op](const Frame& frame) {
    Tensors tensors;
    tensors.reserve(operands.size());
    for (const Operand& operand : operands) {
      tensors.push_back({operand, std::make_shared<Buffer>(host(), frame.at(operand))});
    }
    static_cast<const HostOp&>(*op).run(std::span(tensors).first(inputs),
                                        std::span(tensors).subspan(inputs));
  });
}

void plan_gather(Planner& planner) {
  const int axis = planner.node().as<ops::Gather>()->axis;
  const Operand x = planner.row_major_input(0);
  const Operand indices = planner.row_major_input(1);
  const Operand y = planner.row_major_output(0);
  const Slices to(y.shape, axis);
  const int64_t bytes = to.inner * size_of(y.dtype);
  const double work = work_of(planner.kernels(), to, y.dtype);
  planner.add_step("copy slices", [=](const Frame& frame) {
    const int64_t* positions = frame.at<int64_t>(indices);
    parallel_ranges(to.outer * to.length, work, [&](Range range) {
      std::byte* result = frame.at(y);
      const std::byte* block = frame.at(x) + range.begin / to.length * x.shape[axis] * bytes;
      for (int64_t slice = range.begin, position = slice % to.length; slice < range.end; ++slice) {
        // With a constant size, the copy of a single element is one move.
        std::byte* to_slice = result + slice * bytes;
        const std::byte* from = block + positions[position] * bytes;
        bytes == 4 ? std::memcpy(to_slice, from, 4) : std::memcpy(to_slice, from, bytes);
        if (++position == to.length) {
          position = 0;
          block += x.shape[axis] * bytes;
        }
      }
    });
  });
}

void plan_scatter(Planner& planner) {
  const int axis = planner.node().as<ops::Scatter>()->axis;
  const Operand slices = planner.row_major_input(0);
  const Operand indices = planner.row_major_input(1);
  const Operand y = planner.row_major_output(0);
  const Slices to(y.shape, axis);
  const int64_t bytes = to.inner * size_of(y.dtype);
  const double work = work_of(planner.kernels(), Slices(slices.shape, axis), y.dtype) +
                      work_of(planner.kernels(), to, y.dtype);
  planner.add_step("add slices, in order", [=, &kernels = planner.kernels()](const Frame& frame) {
    const int64_t* positions = frame.at<int64_t>(indices);
    const int64_t count = indices.size();
    // Each task owns a range of the result, so repeated indices never race. It reads all the
    // indices, so there must be few tasks.
    parallel_ranges(to.outer * to.length, std::min(work, kLongestTask), [&](Range range) {
      std::memset(frame.at(y) + range.begin * bytes, 0, range.size() * bytes);
      for (int64_t block = range.begin / to.length; block * to.length < range.end; ++block) {
        note_progress(work / double(to.outer));
        for (int64_t index = 0; index < count; ++index) {
          if (const int64_t slice = block * to.length + positions[index];
              slice >= range.begin && slice < range.end) {
            kernels.add_to(lane_index(y.dtype), frame.at(y) + slice * bytes,
                           frame.at(slices) + (block * count + index) * bytes, to.inner);
          }
        }
      }
    });
  });
}

}  // namespace gpuops::cpu
