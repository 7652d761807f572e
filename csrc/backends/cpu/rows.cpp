// Plans softmax, layer norm and argmax over the last axes, and the gradients of the first two.
#include "backends/cpu/gemm.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace gpuops::cpu {
namespace {

const ops::Softmax* softmax_of(const Node& node) {
  const auto* gradient = node.as<ops::SoftmaxGrad>();
  return gradient ? &gradient->forward : node.as<ops::Softmax>();
}

// The first of the axes that make up a row, or the rank if the node does not work on rows.
int row_axis(const Graph& graph, const Node& node) {
  const Dims& shape = graph.types[node.inputs[0]].shape;
  const auto if_last = [&](int axis) {
    return shape.from(axis + 1).product() == 1 ? axis : shape.size();
  };
  if (const ops::Softmax* op = softmax_of(node)) {
    return if_last(op->axis);
  }
  if (const auto* op = node.as<ops::Argmax>()) {
    return is_float(graph.types[node.inputs[0]].dtype) ? if_last(op->axis) : shape.size();
  }
  const Dims& scale = graph.types[node.inputs[1]].shape;
  const Dims& statistics =
      graph.types[node.as<ops::Normalize>() ? node.outputs[1] : node.inputs[2]].shape;
  const auto axis = static_cast<int>(
      std::ranges::find_if(scale, [](int64_t size) { return size > 1; }) - scale.begin());
  const bool is_layer = scale.from(axis) == shape.from(axis) &&
                        statistics == join(shape.first(axis), Dims::filled(shape.size() - axis, 1));
  return is_layer ? axis : shape.size();
}

// The rows keep the order that they have in the first input.
struct RowLayout {
  explicit RowLayout(Planner& planner) {
    const Operand x = planner.input(0);
    const int axis = row_axis(planner.graph(), planner.node());
    for (const int64_t outer : x.order()) {
      if (outer < axis) {
        order.push_back(outer);
      }
    }
    order = join(order, Dims::range(x.rank()).from(axis));
    columns = x.shape.from(axis).product();
    rows = x.size() / columns;
  }

  Dims order;
  int64_t rows;
  int64_t columns;
};

// The arrays of a Rows, some of which may be null.
struct RowOperands {
  template <class T>
  Rows<T> part(const Frame& frame, Range rows, int64_t columns) const {
    const auto at = [&](const Operand& operand, int64_t pitch) {
      return operand ? frame.at<T>(operand) + rows.begin * pitch : nullptr;
    };
    return {rows.size(),
            columns,
            at(x, columns),
            at(dy, columns),
            at(result, columns),
            at(scale, 0),
            at(bias, 0),
            at(mean, 1),
            at(variance, 1),
            static_cast<T>(eps),
            positions ? frame.at<int64_t>(positions) + rows.begin : nullptr};
  }

  Operand x;
  Operand dy;
  Operand result;
  Operand scale;
  Operand bias;
  Operand mean;
  Operand variance;
  double eps = 0;
  Operand positions;
};

constexpr const char* kHow = "row by row";

template <class T>
void add_pass(Planner& planner, const RowLayout& layout, const RowOperands& operands,
              void (*kernel)(const Rows<T>&), double cost) {
  const double work =
      cost * double(layout.rows * (layout.columns / planner.kernels().lanes<T>() + 4));
  planner.add_step(kHow, [=](const Frame& frame) {
    parallel_ranges(layout.rows, work,
                    [&](Range rows) { kernel(operands.part<T>(frame, rows, layout.columns)); });
  });
}

// The chunks do not depend on the threads, so neither do the sums over them.
template <class T>
void add_norm_gradient(Planner& planner, const RowLayout& layout, const RowOperands& operands) {
  const Kernels& kernels = planner.kernels();
  const int64_t chunks = ceil_div(layout.rows, std::clamp<int64_t>(layout.rows / 32, 16, 256));
  const int64_t size = 2 * layout.columns;
  const Operand sums = planner.temporary({operands.x.dtype, {chunks + 1, size}}, {0, 1});
  const Operand d_scale = planner.row_major_output(1);
  const Operand d_bias = planner.row_major_output(2);
  const double work = 12 * double(layout.rows * (layout.columns / kernels.lanes<T>() + 4));
  planner.add_step(kHow, [=, &kernels](const Frame& frame) {
    parallel_ranges(chunks, work, [&](Range range) {
      for (int64_t chunk = range.begin; chunk < range.end; ++chunk) {
        Rows<T> job = operands.part<T>(frame, split(layout.rows, chunks, chunk), layout.columns);
        job.parameter_sums = frame.at<T>(sums) + chunk * size;
        std::fill_n(job.parameter_sums, size, T(0));
        kernels.of<T>().rows.layer_norm_grad(job);
      }
    });
    T* const totals = frame.at<T>(sums) + chunks * size;
    sum_rows(kernels, frame.at<T>(sums), chunks, size, totals);
    std::copy_n(totals, layout.columns, frame.at<T>(d_scale));
    std::copy_n(totals + layout.columns, layout.columns, frame.at<T>(d_bias));
  });
}

template <class T>
void plan_rows_as(Planner& planner) {
  const Node& node = planner.node();
  const RowLayout layout(planner);
  const RowKernels<T>& kernels = planner.kernels().of<T>().rows;
  const auto input = [&](size_t index) { return planner.dense_input(index, layout.order); };
  const auto output = [&](size_t index) { return planner.output(index, layout.order); };
  if (const auto* op = node.as<ops::Softmax>()) {
    add_pass(planner, layout, {.x = input(0), .result = output(0)}, kernels.softmax[op->is_log],
             24);
  } else if (const auto* op = node.as<ops::SoftmaxGrad>()) {
    add_pass(planner, layout, {input(0), input(1), output(0)},
             kernels.softmax_grad[op->forward.is_log], 12);
  } else if (const auto* op = node.as<ops::Normalize>()) {
    add_pass(planner, layout,
             {input(0), {}, output(0), input(1), input(2), output(1), output(2), op->eps},
             kernels.layer_norm, 10);
  } else if (node.as<ops::Argmax>()) {
    add_pass(planner, layout, {.x = input(0), .positions = output(0)}, kernels.argmax, 4);
  } else {
    add_norm_gradient<T>(planner, layout,
                         {input(0),
                          input(4),
                          output(0),
                          input(1),
                          {},
                          input(2),
                          input(3),
                          node.as<ops::NormalizeGrad>()->eps});
  }
}

}  // namespace

bool may_work_on_rows(const Node& node) {
  return softmax_of(node) || node.as<ops::Normalize>() || node.as<ops::NormalizeGrad>() ||
         node.as<ops::Argmax>();
}

// A longer row would leave the cache, and might leave threads idle.
bool suits_row_kernels(const Graph& graph, const Node& node) {
  const int64_t columns = graph.types[node.inputs[0]].shape.from(row_axis(graph, node)).product();
  return columns > 1 && columns <= 1 << 16;
}

void plan_rows(Planner& planner) {
  with_float_type(planner.input(0).dtype, [&]<class T>(T) { plan_rows_as<T>(planner); });
}

}  // namespace gpuops::cpu
