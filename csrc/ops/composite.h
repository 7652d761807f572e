#pragma once

#include <functional>

#include "core/dispatch.h"

namespace gpuops::ops {

// An op that is nothing but its lowering. As one node it is fused even when it is called eagerly,
// and its gradient comes for free. `attributes` must list all that the formula captures, apart
// from what the types of the inputs and of the result already tell.
struct Composite final : Op {
  using Attributes = std::vector<std::pair<const char*, double>>;
  using Formula = std::function<Array(const Arrays&)>;

  Composite(std::string label, Attributes attributes, Formula formula)
      : label(std::move(label)), attributes(std::move(attributes)), formula(std::move(formula)) {}

  std::string_view name() const override { return label; }

  void describe(Description& description) const override {
    for (const auto& [attribute, value] : attributes) {
      description.add(attribute, value);
    }
  }

  std::optional<Arrays> lower(const Arrays& inputs) const override {
    return Arrays{formula(inputs)};
  }

  std::string label;
  Attributes attributes;
  Formula formula;
};

inline Array composite(std::string name, Composite::Attributes attributes, const Arrays& inputs,
                       const TensorType& result, Composite::Formula formula) {
  return apply_op(Composite(std::move(name), std::move(attributes), std::move(formula)), inputs,
                  result);
}

}  // namespace gpuops::ops
