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
  std::string algorithm;    // The user's choice; empty leaves it to the back end.
  bool is_on_host = false;  // In a graph that has been lowered for another device.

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

  static Graph of_one(OpPointer op, const std::vector<TensorType>& inputs,
                      const std::vector<TensorType>& results, std::string_view algorithm = {});

  ValueId add_value(const TensorType& type);
  std::vector<TensorType> types_of(const ValueIds& values) const;
  // The node's op, attributes and input types, as text. It names a problem in tuning files.
  std::string describe(const Node& node) const;
};

// The op's attributes, as text.
std::string attributes_of(const Op& op);

}  // namespace gpuops
