// cuDNN's handle, and its classic convolution calls. The descriptors are the real library's, and so
// is the word on the output's size.
#include "double.h"

// The real library is given it too, for sums that need no GPU. It reads a few facts about the
// device from it, at places that hold for cuDNN 9.30.
struct cudnnContext {
  cudnnContext() {
    std::fill(words + 0x8 / 4, words + 0x6c / 4, 65535);  // Limits on grids and blocks.
    words[0x24 / 4] = 49152;                              // Shared memory for a block.
    words[0x6c / 4] = 900;                                // The compute capability.
  }

  int32_t words[1 << 15] = {};
  int device = current_device();
  CUstream stream = nullptr;
};

CUstream stream_of(cudnnHandle_t handle) {
  EXPECT(handle->device == current_device());
  return handle->stream;
}

namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;
constexpr int kAlgorithmCounts[] = {CUDNN_CONVOLUTION_FWD_ALGO_COUNT,
                                    CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT,
                                    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT};

struct Problem : Convolution {
  Problem(Direction direction, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
          cudnnConvolutionDescriptor_t conv, cudnnTensorDescriptor_t y)
      : direction(direction), x(x), y(y) {
    int rank = 0;
    int sizes[3][8];
    cudnnConvolutionMode_t mode;
    cudnnDataType_t compute;
    EXPECT(!cudnnGetConvolutionNdDescriptor(conv, 3, &rank, sizes[0], sizes[1], sizes[2], &mode,
                                            &compute));
    padding = {sizes[0], sizes[0] + rank};
    stride = {sizes[1], sizes[1] + rank};
    dilation = {sizes[2], sizes[2] + rank};
    EXPECT(!cudnnGetFilterNdDescriptor(w, 5, &type, &format, &rank, sizes[0]));
    filter = {sizes[0], sizes[0] + rank};
    EXPECT(mode == CUDNN_CROSS_CORRELATION);
    EXPECT(compute == (type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT));
    EXPECT(!cudnnGetConvolutionMathType(conv, &math));

    cudnnDataType_t y_type;
    EXPECT(!cudnnGetConvolutionNdForwardOutputDim(conv, x, w, rank, sizes[0]));
    EXPECT(!cudnnGetTensorNdDescriptor(y, 5, &y_type, &rank, sizes[1], sizes[2]));
    EXPECT(y_type == type && std::equal(sizes[0], sizes[0] + rank, sizes[1]));
  }

  // A rough copy of the manual's tables: the first two always work, and the others on a plain 3x3.
  bool supports(int algorithm) const {
    const Sizes ones{1, 1};
    return algorithm < 2 ||
           (stride == ones && dilation == ones && filter[2] == 3 && filter[3] == 3);
  }

  size_t workspace(int algorithm) const { return 1000 * algorithm; }

  template <class Result>
  void rank(int room, int* count, Result* results) const {
    for (*count = 0; *count < std::min(room, kAlgorithmCounts[direction]); ++*count) {
      results[*count] = {static_cast<decltype(Result::algo)>(*count),
                         supports(*count) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED};
    }
  }

  cudnnStatus_t measure(int algorithm, size_t* bytes) const {
    *bytes = workspace(algorithm);
    return supports(algorithm) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
  }

  void run(cudnnHandle_t handle, int algorithm, const void* alpha, const void* beta,
           const void* x_data, const void* w_data, const void* y_data, void* space,
           size_t bytes) const {
    EXPECT(supports(algorithm));
    EXPECT(type == CUDNN_DATA_DOUBLE ? *(double*)alpha == 1 && *(double*)beta == 0
                                     : *(float*)alpha == 1 && *(float*)beta == 0);
    ++number("conv " + std::to_string(direction) + " by " + std::to_string(algorithm));
    number("tf32_calls") += type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH;
    DeviceArray w(w_data, type, filter);
    if (format == CUDNN_TENSOR_NHWC) {
      std::for_each(w.strides.begin() + 2, w.strides.end(),
                    [&](int64_t& step) { step *= filter[1]; });
      w.strides[1] = 1;
    }
    const std::vector<DeviceArray> arrays{{y_data, y}, {x_data, x}, w};
    submit(stream_of(handle),
           [*this, arrays, spoil = use_workspace(space, bytes, workspace(algorithm))] {
             spoil();
             arrays[direction].write(compute(direction, arrays[1], arrays[2], arrays[0]));
           });
  }

  Direction direction;
  cudnnTensorDescriptor_t x;
  cudnnTensorDescriptor_t y;
  cudnnDataType_t type;
  cudnnTensorFormat_t format;
  cudnnMathType_t math;
  Sizes filter;
};

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Conv = cudnnConvolutionDescriptor_t;
using enum Convolution::Direction;

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call(__func__, kBad, [&] { *handle = new cudnnContext; });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call(__func__, kBad, [&] { handle->stream = stream; });
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, Tensor x, Filter w, Conv conv,
                                                     Tensor y, int room, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  return call(__func__, kBad, [&] { Problem(kForward, x, w, conv, y).rank(room, count, results); });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t, Filter w, Tensor y, Conv conv, Tensor x, int room, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return call(__func__, kBad, [&] { Problem(kData, x, w, conv, y).rank(room, count, results); });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t, Tensor x, Tensor y, Conv conv, Filter w, int room, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return call(__func__, kBad, [&] { Problem(kFilter, x, w, conv, y).rank(room, count, results); });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Tensor x, Filter w, Conv conv,
                                                      Tensor y, cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return call(__func__, kBad,
              [&] { return Problem(kForward, x, w, conv, y).measure(algorithm, bytes); });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter w, Tensor y,
                                                           Conv conv, Tensor x,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return call(__func__, kBad,
              [&] { return Problem(kData, x, w, conv, y).measure(algorithm, bytes); });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, Tensor x, Tensor y, Conv conv, Filter w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return call(__func__, kBad,
              [&] { return Problem(kFilter, x, w, conv, y).measure(algorithm, bytes); });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Tensor x,
                                      const void* x_data, Filter w, const void* w_data, Conv conv,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* space,
                                      size_t bytes, const void* beta, Tensor y, void* y_data) {
  return call(__func__, kBad, [&] {
    Problem(kForward, x, w, conv, y)
        .run(handle, algorithm, alpha, beta, x_data, w_data, y_data, space, bytes);
  });
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter w,
                                           const void* w_data, Tensor y, const void* y_data,
                                           Conv conv, cudnnConvolutionBwdDataAlgo_t algorithm,
                                           void* space, size_t bytes, const void* beta, Tensor x,
                                           void* x_data) {
  return call(__func__, kBad, [&] {
    Problem(kData, x, w, conv, y)
        .run(handle, algorithm, alpha, beta, x_data, w_data, y_data, space, bytes);
  });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Tensor x,
                                             const void* x_data, Tensor y, const void* y_data,
                                             Conv conv, cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* space, size_t bytes, const void* beta, Filter w,
                                             void* w_data) {
  return call(__func__, kBad, [&] {
    Problem(kFilter, x, w, conv, y)
        .run(handle, algorithm, alpha, beta, x_data, w_data, y_data, space, bytes);
  });
}
