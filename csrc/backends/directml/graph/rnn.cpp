// The forward pass of a recurrent layer, as one operator.
#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"

namespace gpuops::directml {
namespace {

using Layer = ops::RecurrentLayer;

// Where PyTorch has each of DirectML's gates, which are i, o, f, g and z, r, n.
Dims gate_order(Cell cell) {
  if (cell == Cell::Lstm) {
    return {0, 3, 1, 2};
  }
  return cell == Cell::Gru ? Dims{1, 0, 2} : Dims{0};
}

std::vector<Function> activations_of(Cell cell) {
  switch (cell) {
    case Cell::Lstm:
      return {Function::Sigmoid, Function::Tanh, Function::Tanh};
    case Cell::Gru:
      return {Function::Sigmoid, Function::Tanh};
    default:
      return {cell == Cell::Relu ? Function::Relu : Function::Tanh};
  }
}

// For each direction, each of these parameters, gate by gate.
Value join_gates(const Layer& op, const Values& inputs,
                 std::initializer_list<Layer::Weight> which) {
  Values gates;
  for (size_t direction = 0; direction < op.directions; ++direction) {
    for (Layer::Weight parameter : which) {
      const Value& all = inputs[op.weight(direction, parameter)];
      const int64_t hidden = all.shape[0] / gate_count(op.cell);
      for (int64_t gate : gate_order(op.cell)) {
        gates.push_back(slice(all, 0, gate * hidden, hidden));
      }
    }
  }
  return concatenate(gates, 0);
}

Value with_four_axes(const Value& x, const Dims& shape) {
  return packed(reshape(x, join(Dims::filled(4 - shape.size(), 1), shape)));
}

// Returns y as (T, D, N, H), and the final state as (1, D, N, H).
Values run_layer(const Layer& op, const Values& inputs, const Value& x, const Value& lengths) {
  const Dims& state = inputs[Layer::kState].shape;
  const int64_t rows = gate_count(op.cell) * state[2];
  const TensorType sequence{x.dtype, join({x.shape[0]}, state)};
  const TensorType single{x.dtype, join({1}, state)};

  std::vector<DML_OPERATOR_DESC> activations;
  for (size_t direction = 0; direction < op.directions; ++direction) {
    for (Function function : activations_of(op.cell)) {
      activations.push_back(*activation(*x.builder, function));
    }
  }

  Operator node(*x.builder);
  // The three descriptors differ only in what an LSTM and a GRU have besides.
  const auto add = [&]<class Descriptor>(Descriptor fields) {
    constexpr bool kHasCell = std::is_same_v<Descriptor, dml::Lstm>;
    fields.InputTensor = node.input(with_four_axes(x, x.shape));
    fields.WeightTensor = node.input(
        with_four_axes(join_gates(op, inputs, {Layer::InputWeight}), {state[0], rows, x.shape[2]}));
    fields.RecurrenceTensor = node.input(
        with_four_axes(join_gates(op, inputs, {Layer::HiddenWeight}), {state[0], rows, state[2]}));
    fields.BiasTensor = node.input(with_four_axes(
        join_gates(op, inputs, {Layer::InputBias, Layer::HiddenBias}), {state[0], 2 * rows}));
    fields.HiddenInitTensor = node.input(with_four_axes(inputs[Layer::kState], state));
    if constexpr (kHasCell) {
      fields.CellMemInitTensor = node.input(with_four_axes(inputs[Layer::kState + 1], state));
    }
    fields.SequenceLengthsTensor = node.input(with_four_axes(lengths, lengths.shape));
    fields.OutputSequenceTensor = node.output(sequence);
    fields.OutputSingleTensor = node.output(single);
    if constexpr (kHasCell) {
      fields.OutputCellSingleTensor = node.output(single);
    }
    fields.ActivationDescCount = static_cast<UINT>(activations.size());
    fields.ActivationDescs = x.builder->storage().keep(activations)->data();
    fields.Direction = op.directions == 2 ? DML_RECURRENT_NETWORK_DIRECTION_BIDIRECTIONAL
                                          : DML_RECURRENT_NETWORK_DIRECTION_FORWARD;
    node.add(fields);
  };
  if (op.cell == Cell::Lstm) {
    add(dml::Lstm{});
  } else if (op.cell == Cell::Gru) {
    add(dml::Gru{.LinearBeforeReset = TRUE});
  } else {
    add(dml::Rnn{});
  }
  return node.outputs();
}

}  // namespace

bool is_native(const ops::RecurrentLayer& op) {
  return !op.projected;
}

// Nothing says what the operators do past a length or with a length of 0, so they see neither.
Values recurrent(const ops::Recurrent& op, const Values& inputs) {
  const Value& x = inputs[Layer::kX];
  const int64_t steps = x.shape[0];
  const int64_t batch = x.shape[1];
  const Value lengths = cast(inputs[Layer::kLengths], DType::Int32);
  const Value column = reshape(lengths, {batch, 1});
  const Value is_active = test<dml::Less>(iota(*x.builder, {DType::Int32, {steps, 1, 1}}), column);
  const Value zero = like(x, 0.0);

  Values results = run_layer(op, inputs, pick(is_active, x, zero),
                             as_unsigned(compute<dml::Max>(lengths, like(lengths, int64_t{1}))));
  const int64_t width = results[0].size() / (steps * batch);
  results[0] =
      pick(is_active, reshape(transpose(results[0], {0, 2, 1, 3}), {steps, batch, width}), zero);
  for (size_t index = 0; index < op.state_count(); ++index) {
    const Value& initial = inputs[Layer::kState + index];
    results[1 + index] =
        pick(equals(column, int64_t{0}), initial, reshape(results[1 + index], initial.shape));
  }
  return results;
}

}  // namespace gpuops::directml
