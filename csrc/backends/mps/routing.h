// Which nodes MPSGraph runs. It gets none on which it is known to go wrong, and no arithmetic on
// integers, whose wrapping and saturation Apple does not specify. Shaders run the rest.
#pragma once

#include "core/backend.h"

namespace gpuops::mps {

// How the gradient of `take` adds up repeated indices. Only the shader does so in a fixed order.
enum class TakeGradient { Shader, Scatter, GatherGradient };

struct Settings {
  TakeGradient take_gradient = TakeGradient::Shader;
  // Before macOS 14.4, a matrix product with a long side is silently wrong.
  bool has_long_products = true;
};

// From GPUOPS_MPS_TAKE_GRADIENT.
TakeGradient take_gradient_from_environment();

// Whether MPS can hold each of the node's arrays.
bool fits_in_mps(const Graph& graph, const Node& node);
// Whether it is a matrix product in which M1 and M2 would add memory from beyond the operands.
bool is_too_deep(const Graph& graph, const Node& node);
bool runs_in_graph(const Settings& settings, const Graph& graph, const Node& node);

// A reduction over as few axes as it can be written with.
struct MergedReduction {
  MergedReduction(const Dims& input, const Dims& result);

  Dims shape;
  Dims axes;
};

}  // namespace gpuops::mps
