#include "backends/cudnn/algorithm.h"

namespace gpuops::cudnn {
namespace {

using enum AlgorithmKind;

struct Entry {
  AlgorithmKind kind;
  const char* name;  // NVIDIA's, without its prefix.
  cudnnAlgorithm algorithm;
  bool deterministic = true;
};

// clang-format off
constexpr Entry kEntries[] = {
  {ConvForward, "implicit_gemm", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}}},
  {ConvForward, "implicit_precomp_gemm", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM}}},
  {ConvForward, "gemm", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_GEMM}}},
  {ConvForward, "direct", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_DIRECT}}},
  {ConvForward, "fft", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_FFT}}},
  {ConvForward, "fft_tiling", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING}}},
  {ConvForward, "winograd", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD}}},
  {ConvForward, "winograd_nonfused", {{.convFwdAlgo = CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED}}},

  {ConvBackwardData, "algo_0", {{.convBwdDataAlgo = CUDNN_CONVOLUTION_BWD_DATA_ALGO_0}}, false},
  {ConvBackwardData, "algo_1", {{.convBwdDataAlgo = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1}}},
  {ConvBackwardData, "fft", {{.convBwdDataAlgo = CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT}}},
  {ConvBackwardData, "fft_tiling", {{.convBwdDataAlgo = CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING}}},
  {ConvBackwardData, "winograd", {{.convBwdDataAlgo = CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD}}},
  {ConvBackwardData, "winograd_nonfused", {{.convBwdDataAlgo = CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED}}},

  {ConvBackwardFilter, "algo_0", {{.convBwdFilterAlgo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0}}, false},
  {ConvBackwardFilter, "algo_1", {{.convBwdFilterAlgo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1}}},
  {ConvBackwardFilter, "algo_3", {{.convBwdFilterAlgo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3}}, false},
  {ConvBackwardFilter, "fft", {{.convBwdFilterAlgo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT}}},
  {ConvBackwardFilter, "fft_tiling", {{.convBwdFilterAlgo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING}}},
  {ConvBackwardFilter, "winograd", {{.convBwdFilterAlgo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD}}},
  {ConvBackwardFilter, "winograd_nonfused", {{.convBwdFilterAlgo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED}}},

  {Rnn, "standard", {{.RNNAlgo = CUDNN_RNN_ALGO_STANDARD}}},
  {Rnn, "persist_static", {{.RNNAlgo = CUDNN_RNN_ALGO_PERSIST_STATIC}}},
  {Rnn, "persist_static_small_h", {{.RNNAlgo = CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H}}},
  {Rnn, "persist_dynamic", {{.RNNAlgo = CUDNN_RNN_ALGO_PERSIST_DYNAMIC}}},

  {CtcLoss, "deterministic", {{.CTCLossAlgo = CUDNN_CTC_LOSS_ALGO_DETERMINISTIC}}},
  {CtcLoss, "non_deterministic", {{.CTCLossAlgo = CUDNN_CTC_LOSS_ALGO_NON_DETERMINISTIC}}, false},
};
// clang-format on

int number_of(AlgorithmKind kind, cudnnAlgorithm algorithm) {
  switch (kind) {
    case ConvForward:
      return algorithm.algo.convFwdAlgo;
    case ConvBackwardData:
      return algorithm.algo.convBwdDataAlgo;
    case ConvBackwardFilter:
      return algorithm.algo.convBwdFilterAlgo;
    case Rnn:
      return algorithm.algo.RNNAlgo;
    default:
      return algorithm.algo.CTCLossAlgo;
  }
}

}  // namespace

Algorithm describe(AlgorithmKind kind, cudnnAlgorithm algorithm) {
  for (const Entry& entry : kEntries) {
    if (entry.kind == kind && number_of(kind, entry.algorithm) == number_of(kind, algorithm)) {
      // cuDNN's CTC is known to give NaN gradients once a model has become confident.
      return {kind, entry.name, "cudnn", entry.deterministic, kind != CtcLoss};
    }
  }
  fail(ErrorKind::Device, "cuDNN named an unknown algorithm ", number_of(kind, algorithm));
}

std::optional<cudnnAlgorithm> find_algorithm(AlgorithmKind kind, std::string_view name) {
  for (const Entry& entry : kEntries) {
    if (entry.kind == kind && entry.name == name) {
      return entry.algorithm;
    }
  }
  return std::nullopt;
}

}  // namespace gpuops::cudnn
