#pragma once

#include "com.h"
#include "tensor.h"

struct Operator final : Object<IDMLOperator> {
  explicit Operator(const DML_OPERATOR_DESC& description);

  Kernel kernel;
};

// A DML_GRAPH_DESC that has been checked.
class Graph {
 public:
  explicit Graph(const DML_GRAPH_DESC& description);

  // One of the tensors that each is connected to.
  const std::vector<OptionalTensor>& inputs() const { return inputs_; }
  const std::vector<OptionalTensor>& outputs() const { return outputs_; }
  size_t size() const { return nodes_.size(); }

  void run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs) const;

 private:
  // Graph inputs are the outputs of node -1.
  using Source = std::pair<int64_t, UINT>;

  struct Node {
    Kernel kernel;
    std::vector<std::optional<Source>> sources;
  };

  Node& node(UINT index);
  const Tensor& output_of(UINT node, UINT index);
  const Tensor& connect(const Source& source, UINT node, UINT port);
  void connect_inputs(std::vector<DML_INPUT_GRAPH_EDGE_DESC> edges);
  void sort(int64_t node, std::vector<int>& marks);

  std::vector<Node> nodes_;
  std::vector<int64_t> order_;
  std::vector<OptionalTensor> inputs_;
  std::vector<OptionalTensor> outputs_;
  std::vector<Source> results_;
  std::map<Source, int> readers_;
};
