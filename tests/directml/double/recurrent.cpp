// RNN, GRU and LSTM. What lies past a length in the output is garbage.
#include "tensor.h"

namespace {

using Reals = std::vector<double>;

// One step of one sample. Each half of the gates has its bias in it.
using Step = std::function<void(const Reals& from_input, const Reals& from_hidden,
                                const Activation* functions, Reals& h, Reals& c)>;

void rnn_step(const Reals& x, const Reals& r, const Activation* f, Reals& h, Reals&) {
  for (size_t unit = 0; unit < h.size(); ++unit) {
    h[unit] = f[0](x[unit] + r[unit]);
  }
}

// The gates are z, r, h.
void gru_step(const Reals& x, const Reals& r, const Activation* f, Reals& h, Reals&) {
  for (size_t size = h.size(), unit = 0; unit < size; ++unit) {
    const double update = f[0](x[unit] + r[unit]);
    const double reset = f[0](x[size + unit] + r[size + unit]);
    const double candidate = f[1](x[2 * size + unit] + reset * r[2 * size + unit]);
    h[unit] = (1 - update) * candidate + update * h[unit];
  }
}

// The gates are i, o, f, c.
void lstm_step(const Reals& x, const Reals& r, const Activation* f, Reals& h, Reals& c) {
  for (size_t size = h.size(), unit = 0; unit < size; ++unit) {
    const auto gate = [&](size_t which) { return x[which * size + unit] + r[which * size + unit]; };
    c[unit] = f[0](gate(2)) * c[unit] + f[0](gate(0)) * f[1](gate(3));
    h[unit] = f[0](gate(1)) * f[2](c[unit]);
  }
}

Reals part(const Array& array, int64_t index, int64_t size) {
  Reals result(size);
  for (int64_t at = 0; at < size && !array.empty(); ++at) {
    result[at] = array[index * size + at].real;
  }
  return result;
}

void set_part(Array& array, int64_t index, const Reals& values) {
  for (size_t at = 0; at < values.size(); ++at) {
    array[index * values.size() + at].real = values[at];
  }
}

Reals affine(const Reals& matrix, const Reals& vector, Reals bias) {
  for (size_t row = 0; row < bias.size(); ++row) {
    bias[row] =
        std::inner_product(vector.begin(), vector.end(), &matrix[row * vector.size()], bias[row]);
  }
  return bias;
}

struct Layer {
  enum { kX, kWeight, kRecurrence, kBias, kHidden, kCell };

  Arrays operator()(const Arrays& in) const {
    Arrays out{Array(steps * directions * batch * hidden, {.real = NAN}),
               Array(directions * batch * hidden), Array(directions * batch * hidden)};
    for (int64_t direction = 0; direction < directions; ++direction) {
      for (int64_t sample = 0; sample < batch; ++sample) {
        run(in, direction, sample, out);
      }
    }
    return out;
  }

  void run(const Arrays& in, int64_t direction, int64_t sample, Arrays& out) const {
    const int64_t length = in[kCell + has_cell][sample].whole;
    rule(length >= 1 && length <= steps, "no result is documented for such a length");
    const Reals weight = part(in[kWeight], direction, rows * features);
    const Reals recurrence = part(in[kRecurrence], direction, rows * hidden);
    const int64_t own = direction * batch + sample;
    Reals h = part(in[kHidden], own, hidden);
    Reals c = has_cell ? part(in[kCell], own, hidden) : h;
    for (int64_t turn = 0; turn < length; ++turn) {
      const int64_t time = direction == 1 ? length - 1 - turn : turn;
      step(affine(weight, part(in[kX], time * batch + sample, features),
                  part(in[kBias], 2 * direction, rows)),
           affine(recurrence, h, part(in[kBias], 2 * direction + 1, rows)),
           &functions[direction * functions.size() / directions], h, c);
      set_part(out[0], time * directions * batch + own, h);
    }
    set_part(out[1], own, h);
    set_part(out[2], own, c);
  }

  Step step;
  bool has_cell;
  int64_t directions, steps, batch, features, hidden, rows;
  std::vector<Activation> functions;
};

template <class Descriptor>
Kernel recurrent(const Descriptor& op, int64_t gates, size_t functions, Step step) {
  constexpr bool kHasCell = std::is_same_v<Descriptor, DML_LSTM_OPERATOR_DESC>;
  const Tensor x(op.InputTensor, kFloats);
  const Tensor recurrence(op.RecurrenceTensor, kFloats);
  rule(x.rank() == 4 && x.sizes[0] == 1, "the input must be {1, steps, batch, features}");
  rule(op.Direction != DML_RECURRENT_NETWORK_DIRECTION_BACKWARD, "the double starts forwards");
  const int64_t directions = op.Direction == DML_RECURRENT_NETWORK_DIRECTION_FORWARD ? 1 : 2;
  const int64_t hidden = recurrence.sizes.back();
  Layer layer{step,       kHasCell,   directions, x.sizes[1],
              x.sizes[2], x.sizes[3], hidden,     gates * hidden};
  rule(op.ActivationDescCount == directions * functions, "each direction has its own activations");
  for (const DML_OPERATOR_DESC& function : std::span(op.ActivationDescs, op.ActivationDescCount)) {
    layer.functions.push_back(fused_activation(&function));
  }

  const auto sized = [&](const DML_TENSOR_DESC* description, const Sizes& sizes, Types types = 0) {
    const Tensor tensor(description, types ? types : 1 << x.type);
    rule(tensor.sizes == sizes, "wrong sizes for a tensor of a recurrent operator");
    return tensor;
  };
  const auto output = [&](const DML_TENSOR_DESC* description, const Sizes& sizes) {
    return description ? OptionalTensor(sized(description, sizes)) : std::nullopt;
  };
  const Sizes state{1, directions, layer.batch, hidden};
  Kernel kernel{
      {x, sized(op.WeightTensor, {1, directions, layer.rows, layer.features}),
       sized(op.RecurrenceTensor, {1, directions, layer.rows, hidden}),
       sized(op.BiasTensor, {1, 1, directions, 2 * layer.rows}), sized(op.HiddenInitTensor, state),
       sized(op.SequenceLengthsTensor, {1, 1, 1, layer.batch}, kUInt32)},
      {output(op.OutputSequenceTensor, {layer.steps, directions, layer.batch, hidden}),
       output(op.OutputSingleTensor, state)},
      layer};
  if constexpr (kHasCell) {
    rule(!op.PeepholeTensor && !op.UseClipThreshold && !op.CoupleInputForget,
         "the double has only the plain LSTM");
    kernel.inputs.insert(kernel.inputs.begin() + Layer::kCell, sized(op.CellMemInitTensor, state));
    kernel.inputs.emplace_back();
    kernel.outputs.push_back(output(op.OutputCellSingleTensor, state));
  }
  count_event("recurrent layers");
  return kernel;
}

}  // namespace

std::optional<Kernel> recurrent_kernel(const DML_OPERATOR_DESC& op) {
  switch (op.Type) {
    case DML_OPERATOR_RNN:
      return recurrent(fields<DML_RNN_OPERATOR_DESC>(op), 1, 1, rnn_step);
    case DML_OPERATOR_GRU:
      rule(fields<DML_GRU_OPERATOR_DESC>(op).LinearBeforeReset, "the double resets afterwards");
      return recurrent(fields<DML_GRU_OPERATOR_DESC>(op), 3, 2, gru_step);
    case DML_OPERATOR_LSTM:
      return recurrent(fields<DML_LSTM_OPERATOR_DESC>(op), 4, 3, lstm_step);
    default:
      return std::nullopt;
  }
}
