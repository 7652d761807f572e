#include "backends/directml/graph/builder.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "core/error.h"

namespace gpuops::directml {
namespace {

template <class Integer>
Integer narrow(int64_t value) {
  if (!std::in_range<Integer>(value)) {
    fail(ErrorKind::Unsupported, "DirectML counts elements in 32 bits, too few for ", value);
  }
  return static_cast<Integer>(value);
}

template <class Integer>
const Integer* keep_list(Storage& storage, const Dims& values) {
  std::vector<Integer> list;
  std::ranges::transform(values, std::back_inserter(list), narrow<Integer>);
  return storage.keep(std::move(list))->data();
}

DML_TENSOR_DATA_TYPE data_type(const Value& value) {
  if (!value.is_unsigned) {
    return directml::data_type(value.dtype);
  }
  return value.dtype == DType::Int64 ? DML_TENSOR_DATA_TYPE_UINT64 : DML_TENSOR_DATA_TYPE_UINT32;
}

// The index among the graph's inputs of an argument, which becomes one when it is first read.
UINT input_for(GraphDescription& graph, size_t argument, bool is_weight) {
  auto input = std::ranges::find(graph.inputs, argument, &GraphDescription::Input::argument);
  if (input == graph.inputs.end()) {
    input = graph.inputs.insert(input, {argument, false});
  }
  input->is_weight |= is_weight;
  return static_cast<UINT>(input - graph.inputs.begin());
}

}  // namespace

bool Builder::fuse(const Value& value, const DML_OPERATOR_DESC& activation) {
  const DML_OPERATOR_DESC** field =
      value.source.node == Source::kArgument ? nullptr : nodes_[value.source.node].activation;
  if (!field || *field) {
    return false;
  }
  *field = storage_.keep(activation);
  return true;
}

// DirectML refuses an output that goes nowhere. Returns which nodes are left.
std::vector<bool> Builder::drop_unread(std::span<const Value> results) {
  std::vector<std::bitset<3>> is_read(nodes_.size());  // By output.
  const auto read = [&](const Source& source) {
    if (source.node != Source::kArgument) {
      is_read[source.node].set(source.index);
    }
  };
  std::ranges::for_each(results, read, &Value::source);
  std::vector<bool> is_live(nodes_.size());
  for (size_t index = nodes_.size(); index-- > 0;) {
    const Node& node = nodes_[index];
    is_live[index] = is_read[index].any();
    if (is_live[index]) {
      std::ranges::for_each(node.inputs, read, &Port::source);
    }
    for (size_t output = 0; output < node.optional_outputs.size(); ++output) {
      if (!is_read[index][output]) {
        *node.optional_outputs[output] = nullptr;
      }
    }
  }
  return is_live;
}

GraphDescription Builder::finish(std::span<const Value> results) && {
  GraphDescription graph;
  const std::vector<bool> is_live = drop_unread(results);
  std::vector<UINT> positions(nodes_.size());
  for (size_t index = 0; index < nodes_.size(); ++index) {
    if (!is_live[index]) {
      continue;
    }
    const Node& node = nodes_[index];
    positions[index] = static_cast<UINT>(graph.operators.size());
    graph.operators.push_back(node.description);
    graph.fused_activations += node.activation && *node.activation;
    for (const auto& [source, port, is_weight] : node.inputs) {
      if (source.node == Source::kArgument) {
        graph.input_edges.push_back({.GraphInputIndex = input_for(graph, source.index, is_weight),
                                     .ToNodeIndex = positions[index],
                                     .ToNodeInputIndex = port});
      } else {
        graph.intermediate_edges.push_back({.FromNodeIndex = positions[source.node],
                                            .FromNodeOutputIndex = source.index,
                                            .ToNodeIndex = positions[index],
                                            .ToNodeInputIndex = port});
      }
    }
  }
  for (const Value& result : results) {
    graph.results.push_back(result);
    if (result.size() > 0) {
      const auto output = static_cast<UINT>(graph.output_edges.size());
      graph.output_edges.push_back({.FromNodeIndex = positions[result.source.node],
                                    .FromNodeOutputIndex = result.source.index,
                                    .GraphOutputIndex = output});
    }
  }
  graph.storage = std::move(storage_);
  return graph;
}

const DML_TENSOR_DESC* Operator::input(const std::optional<Value>& value) {
  return connect(value, false);
}

const DML_TENSOR_DESC* Operator::weight(const std::optional<Value>& value) {
  return connect(value, true);
}

const DML_TENSOR_DESC* Operator::inputs(std::span<const Value> values) {
  std::vector<DML_TENSOR_DESC> tensors;
  for (const Value& value : values) {
    tensors.push_back(*input(value));
  }
  return builder_.storage_.keep(std::move(tensors))->data();
}

const DML_TENSOR_DESC* Operator::output(const Layout& dense, bool is_unsigned) {
  const Source source{.index = static_cast<UINT>(outputs_.size()), .bytes = bound_bytes(dense)};
  outputs_.push_back({dense, &builder_, source, is_unsigned});
  return describe(outputs_.back(), DML_TENSOR_FLAG_NONE);
}

const UINT* Operator::list(const Dims& values) {
  return keep_list<UINT>(builder_.storage_, values);
}

const INT* Operator::signed_list(const Dims& values) {
  return keep_list<INT>(builder_.storage_, values);
}

const DML_TENSOR_DESC* Operator::connect(const std::optional<Value>& value, bool is_weight) {
  const UINT port = port_count_++;
  if (!value) {
    return nullptr;
  }
  const Source& source = value->source;
  ports_.push_back({source, port, is_weight});
  const bool is_owned = source.node == Source::kArgument && builder_.is_owned_[source.index];
  return describe(*value, is_owned ? DML_TENSOR_FLAG_OWNED_BY_DML : DML_TENSOR_FLAG_NONE);
}

const DML_TENSOR_DESC* Operator::describe(const Value& value, DML_TENSOR_FLAGS flags) {
  narrow<UINT>(std::max(value.size(), value.source.bytes / size_of(value.dtype)));
  const Dims shape = value.rank() > 0 ? value.shape : Dims{1};
  const DML_BUFFER_TENSOR_DESC buffer{
      .DataType = data_type(value),
      .Flags = flags,
      .DimensionCount = static_cast<UINT>(shape.size()),
      .Sizes = list(shape),
      .Strides = value.is_row_major() ? nullptr : list(value.strides),
      .TotalTensorSizeInBytes = static_cast<UINT64>(value.source.bytes),
      .GuaranteedBaseOffsetAlignment = 0};
  Storage& storage = builder_.storage_;
  return storage.keep(DML_TENSOR_DESC{DML_TENSOR_TYPE_BUFFER, storage.keep(buffer)});
}

Value Operator::add_node(Builder::Node node) {
  for (Value& output : outputs_) {
    output.source.node = static_cast<int>(builder_.nodes_.size());
  }
  node.inputs = std::move(ports_);
  builder_.nodes_.push_back(std::move(node));
  return outputs_[0];
}

}  // namespace gpuops::directml
