// One recurrent layer, with all its directions, as cuDNN computes it.
#pragma once

#include "backends/cudnn/algorithm.h"
#include "backends/cudnn/descriptors.h"
#include "ops/rnn.h"

namespace gpuops::cudnn {

// Everything here needs a scope. Arrays are row-major.
class Layer {
 public:
  // Where the arrays of a forward call are, or their gradients. An LSTM's states are h and c.
  struct Arrays {
    void* x;
    void* y;
    void* first_states[2];
    void* last_states[2];
    void* weights;
  };

  struct Spaces {
    void* work;
    void* reserve;
  };

  Layer(Context& context, const ops::RecurrentLayer& op, const std::vector<TensorType>& inputs,
        cudnnAlgorithm algorithm);

  // For each gate of one of the op's weights, its byte offset among cuDNN's.
  std::vector<int64_t> weight_offsets(size_t direction, size_t which) const;

  // `lengths` is on the CPU and holds none below 1. It is null unless the op is ragged.
  void forward(const int32_t* lengths, const Arrays& values, Spaces spaces) const;
  // Reads the gradients of y and the last states. It adds to those of the weights, and spoils the
  // reserve.
  void backward(const int32_t* lengths, const Arrays& values, const Arrays& gradients,
                Spaces spaces) const;

  const TensorType x_type;
  const TensorType y_type;
  int64_t weight_bytes = 0;
  int64_t work_bytes = 0;
  int64_t reserve_bytes = 0;

 private:
  using Sequence = Owned<cudnnRNNDataDescriptor_t>;

  Sequence sequence(const TensorType& type, const int32_t* lengths) const;
  std::pair<size_t, size_t> spaces_for(const Sequence& x) const;

  Context& context_;
  const Cell cell_;
  const bool is_ragged_;
  const std::vector<int32_t> full_lengths_;
  Owned<cudnnDropoutDescriptor_t> dropout_;
  Owned<cudnnRNNDescriptor_t> rnn_;
  Owned<cudnnTensorDescriptor_t> states_[2];
};

}  // namespace gpuops::cudnn
