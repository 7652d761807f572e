#pragma once

#include <span>
#include <vector>

#include "core/dims.h"

namespace gpuops::steps {

// One axis of a loop over several strided arrays.
struct Axis {
  int64_t size;
  std::vector<int64_t> strides;  // By array.
};

// The axes in `order`, without those of size 1, and with neighbours merged where all arrays allow.
std::vector<Axis> coalesce(const Dims& shape, const Dims& order, std::span<const Dims> strides);

}  // namespace gpuops::steps
