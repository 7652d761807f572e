#include "backends/cpu/conv/choice.h"

#include "backends/cpu/conv/blocked.h"
#include "backends/cpu/conv/sliding.h"

namespace gpuops::cpu {
namespace {

using Kind = ConvAlgorithm::Kind;

// Packing a vector of weights, in the pixels or tiles that it could have been multiplied with.
constexpr double kPacking = 8;
// What a depthwise product costs if its input is staged first, and loaded anew for each product.
constexpr double kStaging = 2.5;

double direct_cost(const ConvProblem& problem, double vectors) {
  return double(problem.forward.taps() * problem.depth) * vectors *
         (double(problem.forward.pixels()) + kPacking);
}

double winograd_cost(const ConvProblem& problem, WinogradVariant variant, int64_t lanes) {
  const int64_t merged =
      std::clamp<int64_t>(lanes / std::max(problem.depth, problem.columns), 1, problem.groups);
  const auto vectors = [&](int64_t channels) {
    return double(ceil_div(problem.groups, merged) * ceil_div(merged * channels, lanes));
  };
  const double transform = variant.axes == 2 ? 10 : 6;  // For one vector of one point.
  // Panels of one vector have a load for each product, and groups get little from a cache line.
  const double narrowness = problem.groups > 1 && merged * problem.columns <= lanes ? 1.4 : 1;
  constexpr double kShortLoops = 1.15;
  double cost = 0;
  for (const Sweep& sweep : problem.sweeps) {
    const auto tiles = double(variant.grid(sweep).product());
    const auto outer_taps = double(sweep.taps() / variant.taps());
    const double products = outer_taps * double(merged * problem.depth) * vectors(problem.columns);
    const double moved = tiles * (outer_taps * vectors(problem.depth) + vectors(problem.columns));
    cost += double(variant.points()) *
            (kShortLoops * tiles * products + transform * moved + 2 * kPacking * products);
  }
  return narrowness * cost;
}

std::string name_of(WinogradVariant variant) {
  const std::string outputs = std::to_string(variant.sizes().outputs);
  return "winograd_" + outputs + (variant.axes == 2 ? "x" + outputs : "");
}

}  // namespace

ConvProblem::ConvProblem(const ops::Conv& op)
    : is_data(op.direction == AlgorithmKind::ConvBackwardData),
      is_filter(op.direction == AlgorithmKind::ConvBackwardFilter),
      forward(forward_sweep(op.window, op.x_shape, op.y_shape())),
      sweeps(is_data ? data_gradient_sweeps(forward) : std::vector{forward}),
      groups(op.groups),
      depth(is_data ? op.w_shape[0] / groups : op.w_shape[1]),
      columns(is_data ? op.w_shape[1] : op.w_shape[0] / groups),
      is_swapped(is_filter && groups == 1 && forward.is_pointwise() && depth > columns) {
  if (is_swapped) {
    std::swap(depth, columns);
  }
}

int64_t ConvProblem::pixels_written() const {
  int64_t total = 0;
  for (const Sweep& sweep : sweeps) {
    total += sweep.pixels();
  }
  return total;
}

Description ConvProblem::format(const Kernels& kernels, std::string_view packing,
                                const Sweep& sweep) const {
  Description description(Description::Style::Key);
  description.add("packing", packing).add("kernels", kernels.name).add("is_data", is_data);
  description.add("groups", groups).add("first_tap", sweep.first_tap);
  description.add("taps", sweep.all(&Sweep::Axis::taps))
      .add("tap_strides", sweep.all(&Sweep::Axis::tap_stride));
  return description;
}

std::vector<ConvAlgorithm> conv_candidates(const ConvProblem& problem, int64_t lanes) {
  const double gemm_cost =
      direct_cost(problem, double(problem.groups * ceil_div(problem.columns, lanes))) *
      (problem.is_depthwise() ? kStaging : 1);
  std::vector<ConvAlgorithm> candidates{{"implicit_gemm", Kind::ImplicitGemm, gemm_cost}};
  const double all_vectors = double(ceil_div(problem.groups * problem.columns, lanes));
  if (can_slide(problem.sweeps, problem.groups, problem.depth, problem.columns)) {
    // Only a panel of several vectors reuses its loads as well.
    const double factor = problem.columns > lanes ? 1.1 : 0.9;
    candidates.push_back(
        {"sliding", Kind::Sliding,
         factor * direct_cost(problem, all_vectors) + sliding_overhead(problem.sweeps)});
  }
  if (problem.is_depthwise()) {
    candidates.push_back(
        {"depthwise", Kind::Depthwise, kStaging * direct_cost(problem, all_vectors)});
  }
  for (int shape = 0; !problem.is_depthwise() && shape < kWinogradShapeCount; ++shape) {
    // One axis only where two do not apply.
    const WinogradVariant variant{WinogradVariant{2, shape}.applies_to(problem.forward) ? 2 : 1,
                                  shape};
    if (variant.applies_to(problem.forward) && !problem.sweeps.empty()) {
      candidates.push_back(
          {name_of(variant), Kind::Winograd, winograd_cost(problem, variant, lanes), variant});
    }
  }
  // The limits do not depend on the processor, so that neither does the list of names.
  const auto is_small = [](const Sweep::Axis& axis) {
    return axis.stride <= 4 && axis.window(1) <= 32;
  };
  if (problem.is_data && problem.groups == 1 && problem.columns <= 8 && !problem.sweeps.empty() &&
      std::ranges::all_of(problem.forward.axes, is_small)) {
    const PixelBlocks blocks(problem.forward, problem.columns, lanes);
    const double products = blocks.cost(problem.columns, lanes) * double(problem.depth);
    const double unblocking = 2 * double(problem.forward.all(&Sweep::Axis::inputs).product());
    candidates.push_back(
        {"pixel_blocks", Kind::PixelBlocks,
         products * (1 + 4 * kPacking / double(blocks.sweep.pixels())) + unblocking});
  }
  std::ranges::stable_sort(candidates, {}, &ConvAlgorithm::cost);
  return candidates;
}

}  // namespace gpuops::cpu
