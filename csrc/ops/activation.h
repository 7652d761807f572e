// Activations that are made of primitives, and dropout.
#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

Array gelu(Array x, const std::string& approximate);
Array silu(Array x);
Array leaky_relu(Array x, Array negative_slope);
// Either bound may be null.
Array clip(Array x, Array low, Array high);
// Which elements are kept depends only on the seed and on their indices, on every device.
Array dropout(Array x, double p, const Array& seed);
// One integer, as an int64 scalar.
Array as_seed(const Array& seed);

}  // namespace gpuops::ops
