// Max pooling and its gradient, on channels-last arrays.
#include "ops/pool.h"

#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {
namespace {

// The taps of one axis that land inside the input, for one output position.
Range real_taps(const ops::Window& window, int axis, int64_t position, int64_t input_size) {
  const int64_t start = position * window.stride[axis] - window.before[axis];
  return {std::max<int64_t>(-start, 0), std::min(window.kernel[axis], input_size - start)};
}

template <class T>
struct PoolKernel {
  void operator()(const Frame& frame) const {
    const int64_t lines = y.size() / (y.shape[1] * y.shape.back());
    const double work = double(y.size() * window.kernel.product()) / 4;
    // Windows of one image may overlap, so in the gradient an image has one owner.
    const int64_t lines_per_task = dx ? lines / y.shape[0] : 1;
    parallel_ranges(lines / lines_per_task, work, [&](Range range) {
      std::vector<int64_t> taps;
      for (int64_t task = range.begin; task < range.end; ++task) {
        if (dx) {
          std::fill_n(frame.at<T>(dx) + task * x.strides[0], x.strides[0], T(0));
        }
        for (int64_t line = task * lines_per_task; line < (task + 1) * lines_per_task; ++line) {
          run_line(frame, line, taps);
        }
      }
    });
  }

  // A line is all outputs along the last axis. It is cut where padding changes the set of taps.
  void run_line(const Frame& frame, int64_t line, std::vector<int64_t>& taps) const {
    const int last = window.rank() - 1;
    const int64_t width = y.shape.back();
    Dims position = unravel(line * width, join({y.shape[0]}, y.shape.from(2)));
    const int64_t room = x.shape.back() + window.before[last] - window.kernel[last];
    const int64_t inside_end = room < 0 ? 0 : std::min(width, room / window.stride[last] + 1);
    for (int64_t column = 0; column < width;) {
      position.back() = column;
      int64_t x_offset = position[0] * x.strides[0];
      Dims counts;
      for (int axis = 0; axis <= last; ++axis) {
        const Range real = real_taps(window, axis, position[1 + axis], x.shape[2 + axis]);
        counts.push_back(real.size());
        x_offset += (position[1 + axis] * window.stride[axis] - window.before[axis] + real.begin) *
                    x.strides[2 + axis];
      }
      taps.clear();
      append_offsets(counts, x.strides.from(2), taps);
      const int64_t pixels = counts[last] == window.kernel[last] ? inside_end - column : 1;
      const int64_t channels = y.shape[1];
      const int64_t y_offset = (line * width + column) * channels;
      kernel({pixels, channels, taps.data(), std::ssize(taps), window.stride[last] * channels,
              channels, frame.at<T>(x) + x_offset, frame.at<T>(y) + y_offset,
              dx ? frame.at<T>(dy) + y_offset : nullptr,
              dx ? frame.at<T>(dx) + x_offset : nullptr});
      column += pixels;
    }
  }

  void (*kernel)(const PoolRun<T>&);
  ops::Window window;
  Operand x;
  Operand y;
  Operand dy;
  Operand dx;
};

}  // namespace

void plan_max_pool(Planner& planner) {
  const ops::Window& window = planner.node().as<ops::WindowOp>()->window;
  const Dims order = channels_last(window.rank() + 2);
  const Operand x = planner.dense_input(0, order);
  with_float_type(x.dtype, [&]<class T>(T) {
    const FloatKernels<T>& kernels = planner.kernels().of<T>();
    if (planner.node().as<ops::MaxPool>()) {
      planner.add_step("vectors along the channels",
                       PoolKernel<T>{kernels.max_pool, window, x, planner.output(0, order)});
    } else {
      planner.add_step(
          "vectors along the channels",
          PoolKernel<T>{kernels.max_pool_grad, window, x, planner.dense_input(1, order),
                        planner.dense_input(2, order), planner.output(0, order)});
    }
  });
}

}  // namespace gpuops::cpu
