#include "backends/steps/axes.h"

namespace gpuops::steps {

std::vector<Axis> coalesce(const Dims& shape, const Dims& order, std::span<const Dims> strides) {
  std::vector<Axis> axes;
  for (int64_t index : order) {
    if (shape[index] == 1) {
      continue;
    }
    Axis axis{shape[index], {}};
    bool continues = !axes.empty();
    for (const Dims& array : strides) {
      continues = continues && axes.back().strides[axis.strides.size()] == array[index] * axis.size;
      axis.strides.push_back(array[index]);
    }
    if (continues) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

}  // namespace gpuops::steps
