// cuDNN's recurrent calls. The real library checks the descriptors, places the weights and sizes
// the spaces. What the manual leaves open, such as the gradient of padding, becomes NaN.
#include <optional>

#include "recurrence.h"

namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;

struct Layer {
  explicit Layer(cudnnRNNDescriptor_t rnn) {
    cudnnRNNBiasMode_t bias;
    cudnnDirectionMode_t direction;
    cudnnRNNInputMode_t input;
    cudnnDataType_t precision;
    cudnnDropoutDescriptor_t dropout;
    int layers = 0;
    EXPECT(!cudnnGetRNNDescriptor_v8(rnn, &algorithm, &mode, &bias, &direction, &input, &type,
                                     &precision, &math, &features, &hidden, &outputs, &layers,
                                     &dropout, &flags));
    EXPECT(bias == CUDNN_RNN_DOUBLE_BIAS && input == CUDNN_LINEAR_INPUT && layers == 1);
    EXPECT(precision == (type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT));
    directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;
  }

  cudnnRNNAlgo_t algorithm;
  cudnnRNNMode_t mode;
  cudnnDataType_t type;
  cudnnMathType_t math;
  int features, hidden, outputs, directions;
  uint32_t flags;
};

struct Sequence {
  Sequence(const Layer& layer, cudnnRNNDataDescriptor_t descriptor, int expected_size) {
    cudnnDataType_t type;
    cudnnRNNDataLayout_t layout;
    double fill = 0;
    lengths.resize(1 << 12);
    EXPECT(!cudnnGetRNNDataDescriptor(descriptor, &type, &layout, &steps, &batch, &size,
                                      lengths.size(), lengths.data(), &fill));
    lengths.resize(batch);
    EXPECT(type == layer.type && size == expected_size && std::ranges::min(lengths) > 0);
    if (layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED) {
      EXPECT(std::ranges::min(lengths) == steps);
    } else {
      EXPECT(layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED);
      EXPECT(layer.flags == CUDNN_RNN_PADDED_IO_ENABLED &&
             layer.algorithm == CUDNN_RNN_ALGO_STANDARD);
    }
  }

  int steps, batch, size;
  std::vector<int> lengths;
};

using Array = std::optional<DeviceArray>;

// The arrays of a forward call, or their gradients.
struct Arrays {
  Array x, y, hx, cx, hy, cy;
  std::vector<std::vector<DeviceArray>> matrices, biases;  // By direction and `linLayerID`.
};

// What lies at the start of the reserve. The data gradient is given no x, and that of the weights
// no dy, so the double keeps both calls' needs under a number.
struct Stamp {
  int16_t algorithm;
  int16_t calls;
  int32_t number;
};
using SavedGradients = std::shared_ptr<std::vector<Weights>>;
struct Saved {
  Numbers x;
  Numbers y;
  SavedGradients gradients;
};
auto& saved = *new std::map<int32_t, Saved>;

bool are_equal(const Numbers& a, const Numbers& b) {
  return std::ranges::equal(a, b, [](double p, double q) { return p == q || (p != p && q != q); });
}

struct Call : Layer {
  Call(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, const int32_t* device_lengths,
       cudnnRNNDataDescriptor_t x, cudnnRNNDataDescriptor_t y, void* work, size_t work_bytes,
       void* reserve, size_t reserve_bytes)
      : Layer(rnn),
        handle(handle),
        rnn(rnn),
        shape(*this, x, features),
        stamp(static_cast<Stamp*>(reserve)) {
    EXPECT(!device_lengths && shape.lengths == Sequence(*this, y, directions * outputs).lengths);
    size_t needed[2];
    EXPECT(!cudnnGetRNNTempSpaceSizes(handle, rnn, CUDNN_FWD_MODE_TRAINING, x, needed, needed + 1));
    submit(stream_of(handle), use_workspace(work, work_bytes, needed[0]));
    use_workspace(reserve, reserve_bytes, std::max(needed[1], sizeof(Stamp)));
    number("tf32_calls") += type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH;
  }

  DeviceArray sequence(const void* data, int size) const {
    return {data, type, {shape.steps, shape.batch, size}};
  }

  Array state(const void* data, cudnnTensorDescriptor_t descriptor, bool is_cell) const {
    if (is_cell && mode != CUDNN_LSTM) {
      return std::nullopt;
    }
    const DeviceArray array(data, descriptor);
    EXPECT(array.type == type &&
           array.shape == (Sizes{directions, shape.batch, is_cell ? hidden : outputs}));
    return array;
  }

  void find_weights(const void* space, size_t bytes, Arrays& arrays) const {
    cudnnTensorDescriptor_t matrix, bias;
    cudnnCreateTensorDescriptor(&matrix);
    cudnnCreateTensorDescriptor(&bias);
    for (int direction = 0; direction < directions; ++direction) {
      arrays.matrices.emplace_back();
      arrays.biases.emplace_back();
      for (size_t id = 0; id < 2 * Recurrence::gates_of(mode) + (outputs < hidden); ++id) {
        void* addresses[2];
        EXPECT(!cudnnGetRNNWeightParams(handle, rnn, direction, bytes, space, id, matrix, addresses,
                                        bias, addresses + 1));
        arrays.matrices.back().emplace_back(addresses[0], matrix);
        if (addresses[1]) {
          arrays.biases.back().emplace_back(addresses[1], bias);
        }
      }
    }
    cudnnDestroyTensorDescriptor(matrix);
    cudnnDestroyTensorDescriptor(bias);
  }

  // Writes the results of the forward pass or, given `gradients`, those of the data gradient.
  SavedGradients compute(const Numbers& x, const Arrays& values, const Arrays* gradients) const;

  cudnnHandle_t handle;
  cudnnRNNDescriptor_t rnn;
  Sequence shape;
  Stamp* stamp;
};

Numbers row(const Numbers& all, size_t index, size_t size) {
  return all.empty() ? Numbers(size) : Numbers(&all[index * size], &all[index * size] + size);
}

Numbers read(const Array& array) {
  return array ? array->read() : Numbers();
}

SavedGradients Call::compute(const Numbers& x, const Arrays& values,
                             const Arrays* gradients) const {
  const Arrays& given = gradients ? *gradients : values;
  const Numbers hx = read(values.hx), cx = read(values.cx);
  const Numbers dy = read(given.y), dhy = read(given.hy), dcy = read(given.cy);
  Numbers y(dy.size(), NAN), dx(x.size(), NAN), hs, cs;
  const auto sums = std::make_shared<std::vector<Weights>>();
  for (int direction = 0; direction < directions; ++direction) {
    Weights weights;
    Weights& sum = sums->emplace_back();
    for (const DeviceArray& matrix : values.matrices[direction]) {
      sum.matrices.emplace_back(weights.matrices.emplace_back(matrix.read()).size());
    }
    for (const DeviceArray& bias : values.biases[direction]) {
      sum.biases.emplace_back(weights.biases.emplace_back(bias.read()).size());
    }
    for (int sample = 0; sample < shape.batch; ++sample) {
      const int own = direction * shape.batch + sample;
      const int length = shape.lengths[sample];
      const auto at = [&](int turn) {
        return (direction ? length - 1 - turn : turn) * shape.batch + sample;
      };
      Recurrence recurrence(mode, weights, {row(hx, own, outputs), row(cx, own, hidden)});
      for (int turn = 0; turn < length; ++turn) {
        recurrence.step(row(x, at(turn), features));
        std::ranges::copy(recurrence.state.h, &y[(at(turn) * directions + direction) * outputs]);
      }
      Recurrence::State last = recurrence.state;
      if (gradients) {
        last = {row(dhy, own, outputs), row(dcy, own, hidden)};
        for (int turn = length - 1; turn >= 0; --turn) {
          const Numbers from_y = row(dy, at(turn) * directions + direction, outputs);
          std::ranges::transform(last.h, from_y, last.h.begin(), std::plus());
          for (double* total = &dx[at(turn) * features];
               double term : recurrence.step_back(last, sum)) {
            *total = term + (direction ? *total : 0);
            ++total;
          }
        }
      }
      hs.insert(hs.end(), last.h.begin(), last.h.end());
      cs.insert(cs.end(), last.c.begin(), last.c.end());
    }
  }
  gradients ? given.x->write(dx) : given.y->write(y);
  (gradients ? given.hx : given.hy)->write(hs);
  if (mode == CUDNN_LSTM) {
    (gradients ? given.cx : given.cy)->write(cs);
  }
  return sums;
}

using Data = cudnnRNNDataDescriptor_t;
using Tensor = cudnnTensorDescriptor_t;

}  // namespace

// The real library works out both sizes, and only then fails to find a GPU.
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                        cudnnForwardMode_t mode, Data x, size_t* work,
                                        size_t* reserve) {
  *work = *reserve = 0;
  const cudnnStatus_t status = REAL(cudnnGetRNNTempSpaceSizes)(handle, rnn, mode, x, work, reserve);
  return status == CUDNN_STATUS_EXECUTION_FAILED_CUDART && *reserve > 0 ? CUDNN_STATUS_SUCCESS
                                                                        : status;
}

cudnnStatus_t cudnnBuildRNNDynamic(cudnnHandle_t, cudnnRNNDescriptor_t rnn, int) {
  return call(__func__, kBad,
              [&] { EXPECT(Layer(rnn).algorithm == CUDNN_RNN_ALGO_PERSIST_DYNAMIC); });
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                              cudnnForwardMode_t mode, const int32_t lengths[], Data x_data,
                              const void* x, Data y_data, void* y, Tensor h, const void* hx,
                              void* hy, Tensor c, const void* cx, void* cy, size_t weight_bytes,
                              const void* weights, size_t work_bytes, void* work,
                              size_t reserve_bytes, void* reserve) {
  return call(__func__, kBad, [&] {
    EXPECT(mode == CUDNN_FWD_MODE_TRAINING);
    const Call rest(handle, rnn, lengths, x_data, y_data, work, work_bytes, reserve, reserve_bytes);
    // A limit like the real ones, which only running shows.
    if (rest.algorithm != CUDNN_RNN_ALGO_STANDARD && rest.hidden > 128) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
    ++number("rnn by " + std::to_string(rest.algorithm));
    Arrays values{rest.sequence(x, rest.features), rest.sequence(y, rest.directions * rest.outputs),
                  rest.state(hx, h, false),        rest.state(cx, c, true),
                  rest.state(hy, h, false),        rest.state(cy, c, true)};
    rest.find_weights(weights, weight_bytes, values);
    submit(stream_of(handle), [=] {
      *rest.stamp = {int16_t(rest.algorithm), 1, int32_t(++number("reserves"))};
      rest.compute(values.x->read(), values, nullptr);
      saved[rest.stamp->number] = {values.x->read(), values.y->read()};
      saved.erase(rest.stamp->number - 256);
    });
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t cudnnRNNBackwardData_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                      const int32_t lengths[], Data y_data, const void* y,
                                      const void* dy, Data x_data, void* dx, Tensor h,
                                      const void* hx, const void* dhy, void* dhx, Tensor c,
                                      const void* cx, const void* dcy, void* dcx,
                                      size_t weight_bytes, const void* weights, size_t work_bytes,
                                      void* work, size_t reserve_bytes, void* reserve) {
  return call(__func__, kBad, [&] {
    const Call rest(handle, rnn, lengths, x_data, y_data, work, work_bytes, reserve, reserve_bytes);
    const int width = rest.directions * rest.outputs;
    Arrays values{{}, rest.sequence(y, width), rest.state(hx, h, false), rest.state(cx, c, true)};
    rest.find_weights(weights, weight_bytes, values);
    const Arrays gradients{rest.sequence(dx, rest.features), rest.sequence(dy, width),
                           rest.state(dhx, h, false),        rest.state(dcx, c, true),
                           rest.state(dhy, h, false),        rest.state(dcy, c, true)};
    submit(stream_of(handle), [=] {
      EXPECT(rest.stamp->algorithm == rest.algorithm && rest.stamp->calls++ == 1);
      Saved& own = saved.at(rest.stamp->number);
      EXPECT(are_equal(own.y, values.y->read()));
      own.gradients = rest.compute(own.x, values, &gradients);
    });
  });
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                         cudnnWgradMode_t mode, const int32_t lengths[],
                                         Data x_data, const void* x, Tensor h, const void* hx,
                                         Data y_data, const void* y, size_t weight_bytes,
                                         void* sums, size_t work_bytes, void* work,
                                         size_t reserve_bytes, void* reserve) {
  return call(__func__, kBad, [&] {
    EXPECT(mode == CUDNN_WGRAD_MODE_ADD);
    const Call rest(handle, rnn, lengths, x_data, y_data, work, work_bytes, reserve, reserve_bytes);
    Arrays arrays{rest.sequence(x, rest.features), rest.sequence(y, rest.directions * rest.outputs),
                  rest.state(hx, h, false)};
    rest.find_weights(sums, weight_bytes, arrays);
    submit(stream_of(handle), [=] {
      EXPECT(rest.stamp->calls++ == 2);
      const Saved& own = saved.at(rest.stamp->number);
      EXPECT(are_equal(own.x, arrays.x->read()) && are_equal(own.y, arrays.y->read()));
      const auto add = [](const std::vector<DeviceArray>& totals,
                          const std::vector<Numbers>& terms) {
        for (size_t id = 0; id < totals.size(); ++id) {
          Numbers total = totals[id].read();
          std::ranges::transform(total, terms[id], total.begin(), std::plus());
          totals[id].write(total);
        }
      };
      for (int direction = 0; direction < rest.directions; ++direction) {
        add(arrays.matrices[direction], own.gradients->at(direction).matrices);
        add(arrays.biases[direction], own.gradients->at(direction).biases);
      }
    });
  });
}
