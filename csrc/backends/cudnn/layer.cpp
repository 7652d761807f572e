#include "backends/cudnn/layer.h"

namespace gpuops::cudnn {
namespace {

using Op = ops::RecurrentLayer;

TensorType y_type_of(const Op& op, const std::vector<TensorType>& inputs) {
  const TensorType& x = inputs[Op::kX];
  return {x.dtype, x.shape.with(2, int64_t(op.directions) * inputs[Op::kState].shape[2])};
}

}  // namespace

Layer::Layer(Context& context, const Op& op, const std::vector<TensorType>& inputs,
             cudnnAlgorithm algorithm)
    : x_type(inputs[Op::kX]),
      y_type(y_type_of(op, inputs)),
      context_(context),
      cell_(op.cell),
      is_ragged_(op.is_ragged),
      full_lengths_(x_type.shape[1], as_int(x_type.shape[0])),
      dropout_(create(api().cudnnCreateDropoutDescriptor, api().cudnnDestroyDropoutDescriptor)),
      rnn_(create(api().cudnnCreateRNNDescriptor, api().cudnnDestroyRNNDescriptor)) {
  constexpr cudnnRNNMode_t kModes[kCellCount] = {CUDNN_RNN_TANH, CUDNN_RNN_RELU, CUDNN_LSTM,
                                                 CUDNN_GRU};
  const TensorType& h = inputs[Op::kState];
  const TensorType& c = inputs[Op::kState + op.state_count() - 1];
  // Equal sizes are cuDNN's way to say that there is no projection.
  if (op.projected && h.shape[2] >= c.shape[2]) {
    fail(ErrorKind::Unsupported, "cuDNN projects only to fewer units");
  }
  as_int(std::max(x_type.size(), y_type.size() * gate_count(op.cell)));
  states_[0] = tensor_descriptor(Layout::row_major(h));
  states_[1] = tensor_descriptor(Layout::row_major(c));
  GPUOPS_CALL(cudnnSetDropoutDescriptor, dropout_.get(), context.cudnn(), 0, nullptr, 0, 0);
  GPUOPS_CALL(cudnnSetRNNDescriptor_v8, rnn_.get(), algorithm.algo.RNNAlgo,
              kModes[static_cast<int>(op.cell)], CUDNN_RNN_DOUBLE_BIAS,
              op.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
              data_type(h.dtype), accumulator_type(h.dtype), math_type(h.dtype),
              as_int(x_type.shape[2]), as_int(c.shape[2]), as_int(h.shape[2]), 1, dropout_.get(),
              is_ragged_ ? CUDNN_RNN_PADDED_IO_ENABLED : CUDNN_RNN_PADDED_IO_DISABLED);
  if (algorithm.algo.RNNAlgo == CUDNN_RNN_ALGO_PERSIST_DYNAMIC) {
    GPUOPS_CALL(cudnnBuildRNNDynamic, context.cudnn(), rnn_.get(), as_int(x_type.shape[1]));
  }

  size_t bytes = 0;
  GPUOPS_CALL(cudnnGetRNNWeightSpaceSize, context.cudnn(), rnn_.get(), &bytes);
  weight_bytes = static_cast<int64_t>(bytes);
  // The spaces grow with the sum of the lengths, and unequal ones may take more than equal ones.
  std::vector<int32_t> lengths = full_lengths_;
  for (const int32_t last : {lengths[0], std::max(lengths[0] - int32_t{is_ragged_}, 1)}) {
    lengths.back() = last;
    const auto [work, reserve] = spaces_for(sequence(x_type, lengths.data()));
    work_bytes = std::max(work_bytes, static_cast<int64_t>(work));
    reserve_bytes = std::max(reserve_bytes, static_cast<int64_t>(reserve));
  }
}

Layer::Sequence Layer::sequence(const TensorType& type, const int32_t* lengths) const {
  const Sequence data =
      create(api().cudnnCreateRNNDataDescriptor, api().cudnnDestroyRNNDataDescriptor);
  double padding = 0;  // Zero in every type.
  // With equal lengths, packed is the same as padded, and every algorithm takes it.
  GPUOPS_CALL(cudnnSetRNNDataDescriptor, data.get(), data_type(type.dtype),
              is_ragged_ ? CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED
                         : CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
              as_int(type.shape[0]), as_int(type.shape[1]), as_int(type.shape[2]),
              lengths ? lengths : full_lengths_.data(), is_ragged_ ? &padding : nullptr);
  return data;
}

std::pair<size_t, size_t> Layer::spaces_for(const Sequence& x) const {
  std::pair<size_t, size_t> bytes;
  GPUOPS_CALL(cudnnGetRNNTempSpaceSizes, context_.cudnn(), rnn_.get(), CUDNN_FWD_MODE_TRAINING,
              x.get(), &bytes.first, &bytes.second);
  return bytes;
}

// cuDNN numbers the gates as PyTorch does: first those of the input, then those of the state.
std::vector<int64_t> Layer::weight_offsets(size_t direction, size_t which) const {
  const auto gates = static_cast<int>(gate_count(cell_));
  const bool is_bias = which == Op::InputBias || which == Op::HiddenBias;
  const bool is_hidden = which == Op::HiddenWeight || which == Op::HiddenBias;
  const int first = which == Op::Projection ? 2 * gates : is_hidden ? gates : 0;
  const auto unused = [] {
    return create(api().cudnnCreateTensorDescriptor, api().cudnnDestroyTensorDescriptor);
  };
  // cuDNN only adds to this address.
  constexpr CUdeviceptr kBase = 1 << 20;
  std::vector<int64_t> offsets;
  for (int gate = 0; gate < (which == Op::Projection ? 1 : gates); ++gate) {
    void* matrix = nullptr;
    void* bias = nullptr;
    GPUOPS_CALL(cudnnGetRNNWeightParams, context_.cudnn(), rnn_.get(), static_cast<int>(direction),
                weight_bytes, reinterpret_cast<void*>(kBase), first + gate, unused().get(), &matrix,
                unused().get(), &bias);
    offsets.push_back(static_cast<int64_t>(address_of(is_bias ? bias : matrix) - kBase));
  }
  return offsets;
}

// Since 8.9.1, cuDNN takes the lengths from the descriptor, and wants no copy on the device.
void Layer::forward(const int32_t* lengths, const Arrays& values, Spaces spaces) const {
  GPUOPS_CALL(cudnnRNNForward, context_.cudnn(), rnn_.get(), CUDNN_FWD_MODE_TRAINING, nullptr,
              sequence(x_type, lengths).get(), values.x, sequence(y_type, lengths).get(), values.y,
              states_[0].get(), values.first_states[0], values.last_states[0], states_[1].get(),
              values.first_states[1], values.last_states[1], weight_bytes, values.weights,
              work_bytes, spaces.work, reserve_bytes, spaces.reserve);
}

void Layer::backward(const int32_t* lengths, const Arrays& values, const Arrays& gradients,
                     Spaces spaces) const {
  const Sequence x = sequence(x_type, lengths);
  const Sequence y = sequence(y_type, lengths);
  GPUOPS_CALL(cudnnRNNBackwardData_v8, context_.cudnn(), rnn_.get(), nullptr, y.get(), values.y,
              gradients.y, x.get(), gradients.x, states_[0].get(), values.first_states[0],
              gradients.last_states[0], gradients.first_states[0], states_[1].get(),
              values.first_states[1], gradients.last_states[1], gradients.first_states[1],
              weight_bytes, values.weights, work_bytes, spaces.work, reserve_bytes, spaces.reserve);
  GPUOPS_CALL(cudnnRNNBackwardWeights_v8, context_.cudnn(), rnn_.get(), CUDNN_WGRAD_MODE_ADD,
              nullptr, x.get(), values.x, states_[0].get(), values.first_states[0], y.get(),
              values.y, weight_bytes, gradients.weights, work_bytes, spaces.work, reserve_bytes,
              spaces.reserve);
}

}  // namespace gpuops::cudnn
