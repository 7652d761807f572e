#pragma once

#include <string>
#include <vector>

#include "core/op.h"

namespace gpuops {

using ValueIds = std::vector<ValueId>;

struct Node {
  OpPointer op;
  ValueIds inputs;
  ValueIds outputs;
  std::string algorithm;  // The user's choice; empty leaves it to the back end.

  template <class Kind>
  const Kind* as() const {
    return dynamic_cast<const Kind*>(op.get());
  }
};

// A checked, acyclic program. Each node comes after those that it reads from.
struct Graph {
  std::vector<TensorType> types;  // By ValueId.
  ValueIds inputs;
  std::vector<Node> nodes;
  ValueIds outputs;

  ValueId add_value(const TensorType& type);
  std::vector<TensorType> types_of(const ValueIds& values) const;
  // The node's op, attributes and input types, as text. It names a problem in tuning files.
  std::string describe(const Node& node) const;
};

// The op's attributes, as text.
std::string attributes_of(const Op& op);

}  // namespace gpuops
