// Chooses a convolution algorithm, and plans it.
#include "ops/conv.h"

#include "backends/cpu/conv/direct.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/nodes.h"

namespace gpuops::cpu {
namespace {

constexpr const char* kImplicitGemm = "implicit_gemm";
constexpr const char* kDepthwise = "depthwise";

std::string winograd_name(WinogradShape shape) {
  return "winograd_" + std::to_string(shape.outputs) + "x" + std::to_string(shape.outputs);
}

// One direction of a convolution, as sweeps.
struct Problem {
  explicit Problem(const ops::Conv& op)
      : is_data(op.direction == AlgorithmKind::ConvBackwardData),
        forward(forward_sweep(op.window, op.x_shape, op.y_shape())),
        groups(op.groups),
        depth(is_data ? op.w_shape[0] / groups : op.w_shape[1]),
        columns(is_data ? op.w_shape[1] : op.w_shape[0] / groups) {}

  std::vector<Sweep> sweeps() const {
    return is_data ? data_gradient_sweeps(forward) : std::vector{forward};
  }
  bool can_be_depthwise() const { return groups > 1 && depth == 1 && columns == 1; }
  bool can_use(WinogradShape shape) const {
    return groups == 1 && winograd_applies(shape, forward);
  }

  bool is_data;
  Sweep forward;
  int64_t groups;
  int64_t depth;    // Source channels in a group.
  int64_t columns;  // Result channels in a group.
};

// Estimated cycles, in units of one vector multiply-add.
double direct_cost(const Problem& problem, double lanes) {
  const double vectors = double(problem.groups) * std::ceil(double(problem.columns) / lanes);
  return double(problem.forward.taps() * problem.depth) * vectors *
         double(problem.forward.pixels() + 8);
}

double winograd_cost(const Problem& problem, WinogradShape shape, double lanes) {
  const double tiles = double(winograd_tiles(shape, problem.sweeps()[0]));
  const double sources = std::ceil(double(problem.depth) / lanes);
  const double results = std::ceil(double(problem.columns) / lanes);
  const double products = double(problem.depth) * results;
  constexpr double kTransform = 10;  // For one vector of one point.
  return shape.points() * shape.points() *
         (1.15 * tiles * products + kTransform * (tiles * (sources + results) + products));
}

template <class T>
Weights<T> weights_of(const Frame& frame, const Operand& w, const Problem& problem) {
  const int64_t outputs_in_group = w.shape[0] / problem.groups;
  return {frame.at<T>(w), outputs_in_group * w.strides[0], w.strides[problem.is_data ? 1 : 0],
          w.strides[problem.is_data ? 0 : 1], w.strides.back()};
}

template <class T>
class ConvKernel {
 public:
  ConvKernel(const Kernels& kernels, const ops::Conv& op, const std::string& algorithm)
      : kernels_(kernels),
        problem_(op),
        algorithm_(algorithm),
        channels_(kernels, problem_.groups, problem_.depth, problem_.columns, sizeof(T),
                  algorithm == kDepthwise) {
    const std::vector<Sweep> sweeps = problem_.sweeps();
    for (int shape = 0; shape < kWinogradShapeCount; ++shape) {
      if (algorithm == winograd_name(kWinogradShapes[shape]) &&
          problem_.can_use(kWinogradShapes[shape])) {
        winograd_.emplace(kernels, shape, sweeps[0], channels_);
      }
    }
    if (op.direction == AlgorithmKind::ConvBackwardFilter) {
      filter_gradient_.emplace(kernels, problem_.forward, channels_, sizeof(T));
      return;
    }
    for (const Sweep& sweep : sweeps) {
      sweeps_.emplace_back(sweep, channels_, problem_.forward.taps(), sizeof(T), kernels.lanes<T>(),
                           false);
    }
  }

  int64_t pixels_written() const {
    int64_t total = 0;
    for (const Sweep& sweep : problem_.sweeps()) {
      total += sweep.pixels();
    }
    return total;
  }

  int64_t scratch_bytes() const {
    if (winograd_) {
      return winograd_->stores_weights() && !filter_gradient_ ? winograd_->weight_bytes() : 0;
    }
    return problem_.forward.taps() * problem_.depth * channels_.packed_width() * int64_t{sizeof(T)};
  }

  void sweep(const Frame& frame, const T* source, const Operand& w, const T* bias,
             T* result) const {
    const Weights<T> weights = weights_of<T>(frame, w, problem_);
    if (winograd_) {
      const auto stored =
          winograd_->stores_weights()
              ? frame.packed<Memory>(w, format(algorithm_),
                                     [&] { return winograd_->transform_weights(weights); })
              : nullptr;
      if (winograd_->sweep(source, weights, stored ? stored->template data<T>() : nullptr, bias,
                           result)) {
        return;
      }
    }
    const auto packed = frame.packed<Memory>(
        w, format("direct"), [&] { return channels_.pack_all(weights, problem_.forward.taps()); });
    const FloatKernels<T>& kernels = kernels_.of<T>();
    for (const DirectSweep& sweep : sweeps_) {
      sweep.run<T>(channels_.is_depthwise() ? kernels.multiply_diagonal : kernels.multiply,
                   plain_source(kernels_, source, channels_.sources()), packed->template data<T>(),
                   {.c = result, .bias = bias});
    }
  }

  void filter_gradient(const T* x, const T* dy, T* dw) const {
    if (!winograd_ || !winograd_->filter_gradient(x, dy, dw)) {
      filter_gradient_->run(x, dy, dw);
    }
  }

 private:
  Description format(std::string_view packing) const {
    Description description(Description::Style::Key);
    description.add("packing", packing)
        .add("kernels", kernels_.name)
        .add("is_data", problem_.is_data);
    description.add("groups", problem_.groups).add("depthwise", channels_.is_depthwise());
    return description;
  }

  const Kernels& kernels_;
  Problem problem_;
  std::string algorithm_;
  Channels channels_;
  std::optional<Winograd<T>> winograd_;
  std::vector<DirectSweep> sweeps_;
  std::optional<DirectFilterGradient> filter_gradient_;
};

template <class T>
void plan_as(Planner& planner, const ops::Conv& op, const Choice& choice) {
  const int rank = op.x_shape.size();
  const Dims order = channels_last(rank);
  const std::string how = text(choice.algorithm, " (", choice.reason, ")");
  const auto kernel =
      std::make_shared<const ConvKernel<T>>(planner.kernels(), op, choice.algorithm);
  const Operand first = planner.dense_input(0, order);

  if (op.direction == AlgorithmKind::ConvBackwardFilter) {
    const Operand dy = planner.dense_input(1, order);
    const Operand dw =
        planner.temporary(planner.output_type(0), join(Dims::range(rank).from(1), {0}));
    planner.add_step(
        how,
        [=](const Frame& frame) {
          kernel->filter_gradient(frame.at<T>(first), frame.at<T>(dy), frame.at<T>(dw));
        },
        kernel->scratch_bytes());
    planner.add_copy(dw, planner.row_major_output(0), "into the order of weights");
    return;
  }
  const Operand w =
      planner.input(1).is_dense(order) ? planner.dense_input(1, order) : planner.row_major_input(1);
  const Operand bias = planner.node().inputs.size() > 2 ? planner.row_major_input(2) : Operand();
  const Operand result = planner.output(0, order);
  if (kernel->pixels_written() * result.shape[1] < result.size()) {
    const Operand fill = bias ? bias.viewed({*bias.reshaped(ops::along_axis(rank, 1, bias.size()))})
                              : planner.constant(0.0, result.dtype);
    planner.add_copy(fill.broadcast(result.shape), result, "into the cells that no tap reaches");
  }
  planner.add_step(
      how,
      [=](const Frame& frame) {
        kernel->sweep(frame, frame.at<T>(first), w, frame.at<T>(bias), frame.at<T>(result));
      },
      kernel->scratch_bytes());
}

}  // namespace

Names conv_algorithms(const Graph& graph, const Node& node) {
  const Problem problem(*node.as<ops::Conv>());
  if (problem.can_be_depthwise()) {
    return {kDepthwise, kImplicitGemm};
  }
  const double lanes = double(active_kernels().vector_bytes /
                              size_of(compute_type(graph.types[node.inputs[0]].dtype)));
  std::multimap<double, std::string> by_cost{{direct_cost(problem, lanes), kImplicitGemm}};
  for (WinogradShape shape : kWinogradShapes) {
    if (problem.can_use(shape)) {
      by_cost.emplace(winograd_cost(problem, shape, lanes), winograd_name(shape));
    }
  }
  Names names;
  for (const auto& [cost, name] : by_cost) {
    names.push_back(name);
  }
  return names;
}

void plan_conv(Planner& planner) {
  const Choice choice = choose_algorithm(host(), planner.graph(), planner.node());
  with_float_type(planner.output_type(0).dtype, [&]<class T>(T) {
    plan_as<T>(planner, *planner.node().as<ops::Conv>(), choice);
  });
}

}  // namespace gpuops::cpu
