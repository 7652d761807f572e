// Max pooling and its gradient, on channels-last arrays.
#include "ops/pool.h"

#include <cstring>

#include "backends/cpu/nodes.h"
#include "backends/cpu/pool.h"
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
    const double work = double(y.size() * window.kernel.product()) / (sizeof(T) > 1 ? 4 : 16);
    // Windows of one image may overlap, so in the gradient an image has one owner.
    const int64_t lines_per_task = dx ? lines / y.shape[0] : 1;
    parallel_ranges(lines / lines_per_task, work, [&](Range range) {
      std::vector<int64_t> taps;
      for (int64_t task = range.begin; task < range.end; ++task) {
        if (dx) {
          run_image_gradient(frame, task, lines_per_task, taps);
        } else {
          run_line(frame, task, taps);
        }
      }
    });
  }

  // dx is cleared just ahead of the windows, so that it is still in cache for them.
  void run_image_gradient(const Frame& frame, int64_t image, int64_t lines,
                          std::vector<int64_t>& taps) const {
    const int64_t row_size = x.strides[2];
    const int64_t lines_per_row = std::max<int64_t>(lines / y.shape[2], 1);
    T* const rows = frame.at<T>(dx) + image * x.strides[0];
    int64_t cleared = 0;
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t reach =
          line / lines_per_row * window.stride[0] + window.kernel[0] - window.before[0];
      const int64_t end = line + 1 < lines ? std::min(reach, x.shape[2]) : x.shape[2];
      if (end > cleared) {
        std::memset(rows + cleared * row_size, 0, (end - cleared) * row_size * sizeof(T));
        cleared = end;
      }
      run_line(frame, image * lines + line, taps);
    }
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
      const auto at = [&](const Operand& operand, int64_t offset) {
        return operand ? frame.at<T>(operand) + offset : nullptr;
      };
      kernel({pixels, channels, taps.data(), std::ssize(taps), window.stride[last] * channels,
              at(x, x_offset), at(y, y_offset), at(choices, y_offset), at(dx, x_offset)});
      column += pixels;
    }
  }

  void (*kernel)(const PoolRun<T>&);
  ops::Window window;
  Operand x;  // Only a layout, in a gradient that has the choices.
  Operand y;  // Or dy.
  Operand choices;
  Operand dx;
};

}  // namespace

Graph keep_pool_choices(Graph graph) {
  std::unordered_map<ValueId, Node*> pools;  // By result.
  for (Node& node : graph.nodes) {
    if (node.as<ops::MaxPool>()) {
      pools[node.outputs[0]] = &node;
    } else if (const auto* gradient = node.as<ops::MaxPoolGrad>();
               gradient && pools.contains(node.inputs[1])) {
      Node& pool = *pools[node.inputs[1]];
      if (pool.outputs.size() == 1) {
        pool.op = std::make_shared<ChoosingPool>(gradient->window);
        pool.outputs.push_back(graph.add_value(TensorType(graph.types[pool.outputs[0]])));
      }
      node.inputs = {pool.outputs[1], node.inputs[2]};
      node.op = std::make_shared<Unpool>(gradient->window);
    }
  }
  return graph;
}

void plan_max_pool(Planner& planner) {
  const Node& node = planner.node();
  const ops::Window& window = node.as<ops::WindowOp>()->window;
  const Dims order = channels_last(window.rank() + 2);
  const Operand first = planner.dense_input(0, order);
  const auto add_bytes = [&]<class T>(void (*kernel)(const PoolRun<T>&)) {
    planner.add_step("vectors along the channels",
                     PoolKernel<T>{kernel, window, first, planner.output(0, order)});
  };
  if (!is_float(first.dtype)) {
    const QuantizedKernels& kernels = planner.kernels().quantized;
    return first.dtype == DType::Int8 ? add_bytes(kernels.max_pool_int8)
                                      : add_bytes(kernels.max_pool_uint8);
  }
  with_float_type(first.dtype, [&]<class T>(T) {
    const FloatKernels<T>& kernels = planner.kernels().of<T>();
    PoolKernel<T> kernel{kernels.max_pool, window, first};
    if (node.inputs.size() == 1) {
      kernel.y = planner.output(0, order);
      kernel.choices = node.as<ChoosingPool>() ? planner.output(1, order) : Operand();
    } else {
      kernel.kernel = kernels.max_pool_grad;
      kernel.y = planner.dense_input(node.inputs.size() - 1, order);
      kernel.dx = planner.output(0, order);
      if (node.as<Unpool>()) {
        kernel.x = {Layout(kernel.dx)};
        kernel.choices = first;
      }
    }
    planner.add_step(kernel.choices ? "vectors along the channels, with the winners noted"
                                    : "vectors along the channels",
                     kernel);
  });
}

}  // namespace gpuops::cpu
