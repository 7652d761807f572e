#include "ops/rnn.h"

#include "ops/activation.h"
#include "ops/autodiff.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

const char* op_name(Cell cell) {
  return gate_count(cell) == 1 ? "rnn" : name_of(cell);
}

struct Sizes {
  int64_t hidden;
  int64_t output;
  bool has_bias;
  bool projected;
};

// The first entry of `weights` says what kind of network this is.
Sizes read_sizes(Cell cell, const Arrays& first) {
  const bool projected = first.size() % 2 == 1;
  require(first.size() >= 2 && first.size() <= 5 && (!projected || cell == Cell::Lstm),
          "each entry of weights must be (w_ih, w_hh[, b_ih, b_hh]",
          cell == Cell::Lstm ? "[, w_hr])" : ")", ", got ", first.size(), " arrays");
  const Array& w_hh = first[1];
  require(w_hh.rank() == 2 && w_hh.size() > 0 && w_hh.shape(0) % gate_count(cell) == 0,
          "w_hh in weights[0] must be (", gate_count(cell), " * hidden, hidden), got ",
          w_hh.shape());
  const int64_t hidden = w_hh.shape(0) / gate_count(cell);
  return {hidden, projected ? w_hh.shape(1) : hidden, first.size() >= 4, projected};
}

// Checks one entry of `weights`, and gives it zero biases if it has none.
void complete_weights(Arrays& entry, size_t position, Cell cell, const Sizes& sizes,
                      int64_t features) {
  const size_t expected = 2 + 2 * sizes.has_bias + sizes.projected;
  require(entry.size() == expected, "weights[", position, "] must hold ", expected,
          " arrays as weights[0] does, got ", entry.size());
  const int64_t rows = gate_count(cell) * sizes.hidden;
  if (!sizes.has_bias) {
    entry.insert(entry.begin() + 2, 2, zeros({entry[0].dtype(), {rows}}));
  }
  const char* names[] = {"w_ih", "w_hh", "b_ih", "b_hh", "w_hr"};
  const Dims shapes[] = {
      {rows, features}, {rows, sizes.output}, {rows}, {rows}, {sizes.output, sizes.hidden}};
  for (size_t index = 0; index < entry.size(); ++index) {
    require(entry[index].shape() == shapes[index], names[index], " in weights[", position,
            "] must have shape ", shapes[index], ", got ", entry[index].shape());
  }
}

std::vector<Named> name_all(Array& x, std::vector<Arrays>& weights, Arrays& state) {
  std::vector<Named> named{{"x", x}};
  for (Arrays& entry : weights) {
    for (Array& array : entry) {
      named.push_back({"weights", array});
    }
  }
  for (Array& array : state) {
    named.push_back({"state", array});
  }
  return named;
}

Array check_lengths(Cell cell, const Array& lengths, int64_t steps, int64_t batch) {
  if (!lengths) {
    return full({DType::Int64, {batch}}, steps);
  }
  require(lengths.shape() == Dims{batch}, "lengths must have shape ", Dims{batch}, ", got ",
          lengths.shape());
  return checked(lengths, {op_name(cell), "lengths", 0, steps});
}

Arrays complete_state(Arrays state, size_t count, const TensorType& h_type, int64_t hidden) {
  require(state.empty() || state.size() == count, "state must be ", count == 2 ? "(h, c)" : "h",
          ", got ", state.size(), " arrays");
  for (size_t index = 0; index < count; ++index) {
    const Dims shape = index == 0 ? h_type.shape : h_type.shape.with(2, hidden);
    if (index == state.size()) {
      state.push_back(zeros({h_type.dtype, shape}));
    }
    require(state[index].shape() == shape, index == 0 ? "h" : "c", " in state must have shape ",
            shape, ", got ", state[index].shape());
  }
  return state;
}

// The algorithm that has to read a reserve, whatever has been tuned since it was written. Empty if
// any will do, as on the CPU, or if one plan will both write and read it.
std::string writer_of(const Array& reserve) {
  if (reserve.is_traced() || &reserve.tensor().device() == &host()) {
    return {};
  }
  const std::string& format = reserve.tensor().buffer->format;
  return format.empty() ? kPortable : format;
}

// Returns y and the state.
Arrays run_layer(const std::shared_ptr<Recurrent>& op, const Arrays& inputs) {
  const Array& x = inputs[Recurrent::kX];
  const Arrays state(&inputs[Recurrent::kState], &inputs[Recurrent::kState] + op->state_count());
  const auto directions = static_cast<int64_t>(op->directions);
  std::vector<TensorType> results{{x.dtype(), x.shape().with(2, directions * state[0].shape(2))}};
  int64_t state_size = 0;
  for (const Array& part : state) {
    results.push_back(part.type());
    state_size += part.shape(2);
  }
  results.push_back({compute_type(x.dtype()), {directions, x.shape(0), x.shape(1), state_size}});
  Arrays outputs = apply_op(op, inputs, results, op->algorithm);
  outputs.pop_back();
  if (x.shape(0) == 0) {
    std::ranges::transform(state, outputs.begin() + 1, copy);
  }
  return outputs;
}

}  // namespace

void RecurrentLayer::describe(Description& description) const {
  description.add("cell", name_of(cell)).add("directions", directions).add("projected", projected);
  description.add_to_key("ragged", is_ragged);
}

Dims RecurrentLayer::result_order(std::span<const Layout> inputs, const Result& result) const {
  const Dims batch_first{1, 0, 2};
  const bool is_sequence = result.index == 0;
  return is_sequence && inputs[kX].order() == batch_first ? batch_first
                                                          : Dims::range(result.rank());
}

std::string_view Recurrent::name() const {
  return op_name(cell);
}

std::optional<Arrays> Recurrent::gradient(const Backward& use) const {
  if (use.cotangents.back()) {
    refuse_second_derivative(name());
  }
  Arrays inputs = use.inputs;
  inputs.push_back(use.outputs.back());
  for (size_t index = 0; index <= state_count(); ++index) {
    inputs.push_back(use.cotangents[index] ? use.cotangents[index]
                                           : zeros(use.outputs[index].type()));
  }
  std::vector<TensorType> results;
  for (size_t index = 0; index < input_count(); ++index) {
    if (index != kLengths) {
      results.push_back(use.inputs[index].type());
    }
  }
  Arrays gradients = apply_op(std::make_shared<RecurrentGrad>(*this), inputs, results,
                              algorithm.empty() ? writer_of(use.outputs.back()) : algorithm);
  gradients.insert(gradients.begin() + kLengths, Array());
  return gradients;
}

std::string_view RecurrentGrad::name() const {
  constexpr const char* names[kCellCount] = {"rnn_grad", "rnn_grad", "lstm_grad", "gru_grad"};
  return names[static_cast<int>(cell)];
}

std::optional<Arrays> RecurrentGrad::gradient(const Backward&) const {
  refuse_second_derivative(op_name(cell));
}

Arrays recurrent(Cell cell, Array x, std::vector<Arrays> weights, Arrays state,
                 const RecurrentOptions& options, const std::string& algorithm) {
  const size_t directions = options.bidirectional ? 2 : 1;
  require(!weights.empty() && weights.size() % directions == 0,
          "weights must hold one entry for each layer and direction, got ", weights.size(),
          options.bidirectional ? " with bidirectional=True" : "");
  require(x.rank() == 3 && x.shape(2) > 0, "x must be ",
          options.batch_first ? "(N, T, features)" : "(T, N, features)", ", got ", x.shape());
  require(options.dropout >= 0 && options.dropout <= 1, "dropout must be from 0 to 1, got ",
          options.dropout);
  const size_t layers = weights.size() / directions;
  const bool drops = options.dropout > 0 && layers > 1;
  require(!drops || options.seed, "dropout needs a seed; pass a new one at each step");
  const DType dtype = promote_floats(name_all(x, weights, state));
  // Relu's gradient jumps at 0, so rounding to a half between layers would switch whole units.
  if (cell == Cell::Relu && layers > 1 && is_half(dtype)) {
    for (const Named& argument : name_all(x, weights, state)) {
      argument.array = astype(argument.array, DType::Float32);
    }
  }
  x = options.batch_first ? swap_axes(x, 0, 1) : x;

  const Sizes sizes = read_sizes(cell, weights[0]);
  const auto op = std::make_shared<Recurrent>();
  op->cell = cell;
  op->directions = directions;
  op->projected = sizes.projected;
  op->is_ragged = bool(options.lengths);
  op->algorithm = algorithm;
  for (size_t index = 0; index < weights.size(); ++index) {
    const int64_t features = index < directions ? x.shape(2) : int64_t(directions) * sizes.output;
    complete_weights(weights[index], index, cell, sizes, features);
  }
  const Array lengths = check_lengths(cell, options.lengths, x.shape(0), x.shape(1));
  const TensorType h_type{x.dtype(), {std::ssize(weights), x.shape(1), sizes.output}};
  state = complete_state(std::move(state), op->state_count(), h_type, sizes.hidden);

  std::vector<Arrays> final_state(state.size());
  for (size_t layer = 0; layer < layers; ++layer) {
    if (drops && layer > 0) {
      const Array seed = binary(Function::Hash, as_seed(options.seed), Term(int64_t(layer)).array);
      x = dropout(x, options.dropout, seed);
    }
    Arrays inputs{x, lengths};
    for (const Array& part : state) {
      inputs.push_back(slice(part, 0, int64_t(layer * directions), int64_t(directions)));
    }
    for (const Arrays& entry : std::span(weights).subspan(layer * directions, directions)) {
      inputs.insert(inputs.end(), entry.begin(), entry.end());
    }
    const Arrays outputs = run_layer(op, inputs);
    x = outputs[0];
    for (size_t part = 0; part < state.size(); ++part) {
      final_state[part].push_back(outputs[1 + part]);
    }
  }

  Arrays results{astype(options.batch_first ? swap_axes(x, 0, 1) : x, dtype)};
  for (const Arrays& parts : final_state) {
    results.push_back(astype(layers == 1 ? parts[0] : concatenate(parts, 0), dtype));
  }
  return results;
}

}  // namespace gpuops::ops
