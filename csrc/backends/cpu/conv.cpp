// Plans a convolution with the algorithm that was chosen for it.
#include "backends/cpu/conv/blocked.h"
#include "backends/cpu/conv/choice.h"
#include "backends/cpu/conv/operands.h"
#include "backends/cpu/conv/planes.h"
#include "backends/cpu/conv/products.h"
#include "backends/cpu/conv/sliding.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/nodes.h"

namespace gpuops::cpu {
namespace {

using Kind = ConvAlgorithm::Kind;

struct DirectKernels {
  std::vector<DirectSweep> sweeps;
  std::optional<DirectFilterGradient> filter_gradient;
};

template <class T>
class ConvKernel {
 public:
  ConvKernel(const Kernels& kernels, ConvProblem problem, const ConvAlgorithm& algorithm)
      : kernels_(kernels),
        problem_(std::move(problem)),
        name_(algorithm.name),
        channels_(kernels, problem_.groups, problem_.depth, problem_.columns, sizeof(T),
                  algorithm.kind != Kind::ImplicitGemm && problem_.is_depthwise()
                      ? Channels::Narrow::Diagonal
                      : Channels::Narrow::Waste) {
    for (const Sweep& sweep : problem_.sweeps) {
      if (algorithm.kind == Kind::Winograd) {
        winograd_.emplace_back(kernels, algorithm.variant, sweep, problem_.groups, problem_.depth,
                               problem_.columns);
      }
    }
    if (algorithm.kind == Kind::PixelBlocks) {
      blocked_.emplace(kernels, problem_.forward, problem_.depth, problem_.columns);
    } else if (algorithm.kind == Kind::Sliding) {
      sliding_.emplace(kernels, problem_.sweeps, problem_.groups, problem_.depth, taps());
    } else if (algorithm.kind != Kind::Winograd) {
      direct_ = direct();
    }
  }

  int64_t scratch_bytes() const {
    if (!winograd_.empty()) {
      return winograd_[0].stores_weights() && !problem_.is_filter ? winograd_[0].weight_bytes() : 0;
    }
    const int64_t blocked = blocked_ ? problem_.pixels_written() * problem_.columns : 0;
    return (blocked + taps() * problem_.depth * channels_.packed_width()) * int64_t{sizeof(T)};
  }

  void sweep(const Frame& frame, const T* source, const Operand& w, const T* bias,
             T* result) const {
    const Weights<T> weights = problem_.weights(frame.at<T>(w), w);
    if (sliding_) {
      const auto packed = frame.packed<Memory>(w, problem_.format(kernels_, name_),
                                               [&] { return sliding_->pack(weights); });
      sliding_->run(source, {.w = packed->template data<T>(), .y = result, .bias = bias});
      return;
    }
    const auto by_winograd = [&](const Winograd<T>& winograd) {
      const auto transform = [&] { return winograd.transform_weights(weights, taps()); };
      const auto stored =
          winograd.stores_weights()
              ? frame.packed<Memory>(w, problem_.format(kernels_, name_, winograd.sweep()),
                                     transform)
              : nullptr;
      return winograd.run(
          {source, weights, taps(), stored ? stored->template data<T>() : nullptr, bias, result});
    };
    if (blocked_ ? blocked_->run(source, weights, bias, result)
                 : !winograd_.empty() && std::ranges::all_of(winograd_, by_winograd)) {
      return;
    }
    const auto packed = frame.packed<Memory>(
        w, problem_.format(kernels_, channels_.is_depthwise() ? name_ : "direct"),
        [&] { return channels_.pack_all(weights, taps()); });
    const FloatKernels<T>& kernels = kernels_.of<T>();
    for (const auto direct_kernels = direct(); const DirectSweep& sweep : direct_kernels->sweeps) {
      sweep.run<T>(channels_.is_depthwise() ? kernels.multiply_diagonal : kernels.multiply,
                   plain_source(kernels_, source, channels_.sources()), packed->template data<T>(),
                   {.c = result, .bias = bias});
    }
  }

  void filter_gradient(const T* x, const T* dy, T* dw) const {
    if (sliding_) {
      sliding_->filter_gradient(x, dy, dw);
    } else if (winograd_.empty() || !winograd_[0].filter_gradient(x, dy, dw)) {
      direct()->filter_gradient->run(x, dy, dw);
    }
  }

 private:
  // The other algorithms fall back on these for values that are not finite, and then make them
  // anew.
  std::shared_ptr<const DirectKernels> direct() const {
    if (direct_) {
      return direct_;
    }
    const auto made = std::make_shared<DirectKernels>();
    for (const Sweep& sweep : problem_.sweeps) {
      if (problem_.is_filter) {
        made->filter_gradient.emplace(kernels_, sweep, channels_, sizeof(T));
        continue;
      }
      // Staging a small image costs less than starting on each of its borders.
      const bool is_small = sweep.pixels() * channels_.outputs() < (1 << 15);
      const std::vector<Sweep> parts = is_small ? std::vector<Sweep>() : unpadded_parts(sweep);
      for (const Sweep& part : parts.empty() ? std::vector{sweep} : parts) {
        made->sweeps.emplace_back(part, channels_, taps(), sizeof(T), kernels_.lanes<T>(), false);
      }
    }
    return made;
  }

  int64_t taps() const { return problem_.forward.taps(); }

  const Kernels& kernels_;
  ConvProblem problem_;
  std::string name_;
  Channels channels_;
  std::shared_ptr<const DirectKernels> direct_;
  std::vector<Winograd<T>> winograd_;
  std::optional<BlockedDataGradient<T>> blocked_;
  std::optional<Sliding<T>> sliding_;
};

// Within a network the result is better off channels-last, for the layers that follow.
bool may_stay_row_major(Planner& planner, const ConvProblem& problem) {
  constexpr int64_t kFewestPixels = 128;  // Fewer would fill the vectors badly.
  const auto is_row_major = [&](size_t index) {
    const Operand images = planner.input(index);
    return images.is_row_major() && images.shape[1] > 1 &&
           images.shape.from(2).product() >= kFewestPixels;
  };
  return is_row_major(0) && (problem.is_filter ? is_row_major(1)
                                               : planner.wanted_order(0) ==
                                                     Dims::range(planner.output_type(0).rank()));
}

template <class T>
void plan_as(Planner& planner, const ops::Conv& op, const Choice& choice) {
  const int rank = op.x_shape.size();
  const Dims order = channels_last(rank);
  const std::string how = text(choice.algorithm, " (", choice.reason, ")");
  const ConvProblem problem(op);
  if (may_stay_row_major(planner, problem)) {
    if (suits_products(problem)) {
      return plan_products(planner, problem, how + ", on row-major images");
    }
    if (choice.algorithm != "implicit_gemm" && suits_planes(problem)) {
      return plan_planes(planner, problem, how + ", on row-major images");
    }
  }
  const std::vector<ConvAlgorithm> candidates =
      conv_candidates(problem, planner.kernels().lanes<T>());
  const auto kernel = std::make_shared<const ConvKernel<T>>(
      planner.kernels(), problem,
      *std::ranges::find(candidates, choice.algorithm, &ConvAlgorithm::name));
  const Operand first = planner.dense_input(0, order);

  if (problem.is_filter) {
    const Operand second = planner.dense_input(1, order);
    const Operand dw = start_weight_gradient(planner, 0, problem);
    planner.add_step(
        how,
        [=, x = problem.is_swapped ? second : first,
         dy = problem.is_swapped ? first : second](const Frame& frame) {
          kernel->filter_gradient(frame.at<T>(x), frame.at<T>(dy), frame.at<T>(dw));
        },
        kernel->scratch_bytes());
    finish_weight_gradient(planner, 0, dw);
    return;
  }
  const Operand w = weights_input(planner, 1);
  const Operand bias = planner.node().inputs.size() > 2 ? planner.row_major_input(2) : Operand();
  const Operand result = planner.output(0, order);
  if (problem.pixels_written() * result.shape[1] < result.size()) {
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
  const int64_t lanes =
      active_kernels().vector_bytes / size_of(compute_type(graph.types[node.inputs[0]].dtype));
  Names names;
  for (const ConvAlgorithm& candidate :
       conv_candidates(ConvProblem(*node.as<ops::Conv>()), lanes)) {
    names.push_back(candidate.name);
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
