#pragma once

#include <memory>
#include <vector>

#include "backends/directml/api.h"
#include "core/layout.h"

namespace gpuops::directml {

// The one owner of all that descriptors point to. Nothing in it ever moves.
class Storage {
 public:
  template <class Item>
  Item* keep(Item item) {
    const auto kept = std::make_shared<Item>(std::move(item));
    items_.push_back(kept);
    return kept.get();
  }

 private:
  std::vector<std::shared_ptr<void>> items_;
};

// What a DML_GRAPH_DESC is made of. Making one takes no device.
struct GraphDescription {
  struct Input {
    size_t argument;  // An argument that nothing reads is no input.
    bool is_weight;   // Whether DirectML could gain from owning it.
  };

  Storage storage;
  std::vector<DML_OPERATOR_DESC> operators;
  std::vector<DML_INPUT_GRAPH_EDGE_DESC> input_edges;
  std::vector<DML_INTERMEDIATE_GRAPH_EDGE_DESC> intermediate_edges;
  std::vector<DML_OUTPUT_GRAPH_EDGE_DESC> output_edges;
  std::vector<Input> inputs;
  std::vector<Layout> results;  // Dense. Those that are not empty are the graph's outputs.
  int fused_activations = 0;
};

// The TotalTensorSizeInBytes of a tensor.
inline int64_t bound_bytes(const Layout& layout) {
  return round_up(layout.extent().count, 4);
}

// Unknown for a type that this back end lacks.
constexpr DML_TENSOR_DATA_TYPE data_type(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
      return DML_TENSOR_DATA_TYPE_UINT8;
    case DType::Int8:
      return DML_TENSOR_DATA_TYPE_INT8;
    case DType::Int32:
      return DML_TENSOR_DATA_TYPE_INT32;
    case DType::Int64:
      return DML_TENSOR_DATA_TYPE_INT64;
    case DType::Float16:
      return DML_TENSOR_DATA_TYPE_FLOAT16;
    case DType::Float32:
      return DML_TENSOR_DATA_TYPE_FLOAT32;
    default:
      return DML_TENSOR_DATA_TYPE_UNKNOWN;
  }
}

}  // namespace gpuops::directml
