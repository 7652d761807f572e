#include "backends/mps/routing.h"

#include <cstdlib>

#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/reduce.h"

namespace gpuops::mps {
namespace {

// MPS aborts the process beyond these two.
constexpr int64_t kMostBytes = UINT32_MAX;
constexpr int kHighestReductionRank = 4;
// Beyond the others it is silently wrong. Kernels fail from 256 cells along an axis, and sooner in
// large batches, hence the margin.
constexpr int64_t kLongestImageAxis = 65535;
constexpr int64_t kLongestKernelAxis = 64;
constexpr int64_t kLongestShortProduct = 32768;
constexpr int64_t kDeepestProduct = 32766;

template <class Test>
bool all_arrays(const Graph& graph, const Node& node, Test&& test) {
  const auto passes = [&](ValueId value) { return test(graph.types[value]); };
  return std::ranges::all_of(node.inputs, passes) && std::ranges::all_of(node.outputs, passes);
}

bool has_no_axis_over(int64_t length, const Graph& graph, const Node& node) {
  return all_arrays(graph, node,
                    [&](const TensorType& type) { return std::ranges::max(type.shape) <= length; });
}

bool is_safe(const ops::Window& window, const Graph& graph, const Node& node) {
  const auto is_short = [](const Dims& dims) {
    return std::ranges::max(dims) <= kLongestImageAxis;
  };
  return std::ranges::max(window.kernel) <= kLongestKernelAxis && is_short(window.stride) &&
         is_short(window.dilation) && is_short(window.before) && is_short(window.after) &&
         has_no_axis_over(kLongestImageAxis, graph, node);
}

// Of a node whose arrays are all floats or bools.
bool has_translation(const Settings& settings, const Graph& graph, const Node& node) {
  const TensorType& result = graph.types[node.outputs[0]];
  const TensorType& last = node.inputs.empty() ? result : graph.types[node.inputs.back()];
  if (const auto* op = node.as<ops::Elementwise>()) {
    // Only the shader makes small whole powers exact.
    return is_float(last.dtype)
               ? op->function != Function::Power
               : op->function == Function::Maximum || op->function == Function::Minimum;
  }
  if (node.as<ops::Reduce>()) {
    const MergedReduction merged(last.shape, result.shape);
    return is_float(last.dtype) && !merged.axes.empty() &&
           merged.shape.size() <= kHighestReductionRank;
  }
  if (const auto* op = node.as<ops::Conv>()) {
    return is_safe(op->window, graph, node);
  }
  if (const auto* op = node.as<ops::MaxPool>()) {
    return is_float(last.dtype) && op->window.rank() <= 2 && is_safe(op->window, graph, node);
  }
  if (node.as<ops::Matmul>()) {
    return settings.has_long_products || has_no_axis_over(kLongestShortProduct, graph, node);
  }
  const auto is_forward = [](int64_t step) { return step > 0; };
  const auto is_unit = [](int64_t step) { return step == 1; };
  if (const auto* op = node.as<ops::Slice>()) {
    return result.rank() > 0 && std::ranges::all_of(op->region.step, is_forward);
  }
  // An executable's result must be more than its input under another name.
  if (const auto* op = node.as<ops::Embed>()) {
    return op->region.shape != result.shape && std::ranges::all_of(op->region.step, is_unit);
  }
  if (node.as<ops::Concatenate>()) {
    return node.inputs.size() > 1;
  }
  return node.as<ops::Cast>() || node.as<ops::Fill>() || node.as<ops::Reshape>() ||
         node.as<ops::Broadcast>() || node.as<ops::Transpose>();
}

}  // namespace

TakeGradient take_gradient_from_environment() {
  const char* given = std::getenv("GPUOPS_MPS_TAKE_GRADIENT");
  const std::string_view name = given && *given ? given : "shader";
  if (name == "shader") {
    return TakeGradient::Shader;
  }
  if (name == "scatter") {
    return TakeGradient::Scatter;
  }
  require(name == "gather_gradient",
          "GPUOPS_MPS_TAKE_GRADIENT must be 'shader', 'scatter' or 'gather_gradient', got '", name,
          "'");
  return TakeGradient::GatherGradient;
}

bool fits_in_mps(const Graph& graph, const Node& node) {
  return all_arrays(graph, node, [](const TensorType& type) {
    // Narrower types pass through float32.
    const int64_t element = std::max<int64_t>(size_of(type.dtype), sizeof(float));
    return type.size() > 0 && type.size() <= kMostBytes / element;
  });
}

bool is_too_deep(const Graph& graph, const Node& node) {
  return node.as<ops::Matmul>() && graph.types[node.inputs[0]].shape.back() > kDeepestProduct;
}

bool runs_in_graph(const Settings& settings, const Graph& graph, const Node& node) {
  if (!fits_in_mps(graph, node)) {
    return false;
  }
  if (node.as<ops::Scatter>()) {
    return settings.take_gradient == TakeGradient::Scatter;
  }
  return all_arrays(graph, node, [](const TensorType& type) { return !is_integer(type.dtype); }) &&
         has_translation(settings, graph, node);
}

MergedReduction::MergedReduction(const Dims& input, const Dims& result) {
  for (int axis = 0; axis < input.size(); ++axis) {
    if (input[axis] == 1) {
      continue;
    }
    const bool is_reduced = result[axis] == 1;
    if (shape.empty() || is_reduced != axes.contains(shape.size() - 1)) {
      if (is_reduced) {
        axes.push_back(shape.size());
      }
      shape.push_back(1);
    }
    shape.back() *= input[axis];
  }
}

}  // namespace gpuops::mps
