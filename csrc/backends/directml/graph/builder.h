// Collects operators and the edges between them.
#pragma once

#include <optional>
#include <span>

#include "backends/directml/graph/description.h"
#include "backends/directml/graph/operators.h"

namespace gpuops::directml {

class Builder;

// The block of memory that an edge comes from.
struct Source {
  static constexpr int kArgument = -1;

  int node = kArgument;
  UINT index = 0;  // Of the node's output, or of the argument.
  int64_t bytes = 0;

  bool operator==(const Source&) const = default;
};

// One way to read a source. As DirectML requires, it starts at the first byte and has no negative
// stride. The two ends of an edge need agree only in their bytes, so most views cost nothing.
struct Value : Layout {
  Builder* builder = nullptr;
  Source source = {};
  bool is_unsigned = false;  // Makes int32 and int64 stand for types that only DirectML has.
  bool is_zero = false;      // Throughout, and known to be.

  Value as(const Layout& layout) const { return {layout, builder, source, is_unsigned, is_zero}; }
};

using Values = std::vector<Value>;

class Builder {
 public:
  // DirectML is to own the arguments for which `is_owned` is true.
  explicit Builder(std::vector<bool> is_owned) : is_owned_(std::move(is_owned)) {}
  Builder(const Builder&) = delete;

  Storage& storage() { return storage_; }
  // Has the operator that makes `value` apply an activation too, if it is one that can.
  bool fuse(const Value& value, const DML_OPERATOR_DESC& activation);
  // Each result is empty, or else all of an operator's output that no other result is.
  GraphDescription finish(std::span<const Value> results) &&;

 private:
  friend class Operator;

  struct Port {
    Source source;
    UINT index;
    bool is_weight;
  };

  struct Node {
    DML_OPERATOR_DESC description;
    std::vector<Port> inputs = {};
    // The fields that are settled only when it is known what reads the outputs.
    const DML_OPERATOR_DESC** activation = nullptr;
    std::vector<const DML_TENSOR_DESC**> optional_outputs = {};
  };

  std::vector<bool> drop_unread(std::span<const Value> results);

  const std::vector<bool> is_owned_;
  Storage storage_;
  std::vector<Node> nodes_;
};

// One operator, while its descriptor is being filled in. Ports are numbered in the order of the
// calls, which is that of the descriptor's fields.
class Operator {
 public:
  explicit Operator(Builder& builder) : builder_(builder) {}

  // Null for an optional tensor that is absent.
  const DML_TENSOR_DESC* input(const std::optional<Value>& value);
  const DML_TENSOR_DESC* weight(const std::optional<Value>& value);
  const DML_TENSOR_DESC* inputs(std::span<const Value> values);
  const DML_TENSOR_DESC* output(const Layout& dense, bool is_unsigned = false);
  const DML_TENSOR_DESC* output(const TensorType& type) { return output(Layout::row_major(type)); }

  const UINT* list(const Dims& values);
  const INT* signed_list(const Dims& values);

  // Returns the first output.
  template <class Descriptor>
  Value add(const Descriptor& descriptor) {
    static_assert(dml::kType<Descriptor> != DML_OPERATOR_INVALID);
    Descriptor* kept = builder_.storage_.keep(descriptor);
    Builder::Node node{{dml::kType<Descriptor>, kept}};
    if constexpr (requires(Descriptor fields) { fields.FusedActivation; }) {
      node.activation = &kept->FusedActivation;
    }
    if constexpr (requires(Descriptor fields) { fields.OutputSequenceTensor; }) {
      node.optional_outputs = {&kept->OutputSequenceTensor, &kept->OutputSingleTensor};
    }
    if constexpr (requires(Descriptor fields) { fields.OutputCellSingleTensor; }) {
      node.optional_outputs.push_back(&kept->OutputCellSingleTensor);
    }
    return add_node(std::move(node));
  }

  // After `add`.
  const Values& outputs() const { return outputs_; }

 private:
  const DML_TENSOR_DESC* connect(const std::optional<Value>& value, bool is_weight);
  const DML_TENSOR_DESC* describe(const Value& value, DML_TENSOR_FLAGS flags);
  Value add_node(Builder::Node node);

  Builder& builder_;
  std::vector<Builder::Port> ports_;
  UINT port_count_ = 0;
  Values outputs_;
};

}  // namespace gpuops::directml
