#include "backends/cudnn/classic.h"

#include <utility>

namespace gpuops::cudnn {
namespace {

using enum AlgorithmKind;

struct Descriptors {
  explicit Descriptors(const ConvProblem& problem)
      : x(tensor_descriptor(problem.x)),
        y(tensor_descriptor(problem.y)),
        w(create(api().cudnnCreateFilterDescriptor, api().cudnnDestroyFilterDescriptor)),
        conv(create(api().cudnnCreateConvolutionDescriptor,
                    api().cudnnDestroyConvolutionDescriptor)) {
    const DType dtype = problem.x.dtype;
    GPUOPS_CALL(cudnnSetFilterNdDescriptor, w.get(), data_type(dtype),
                problem.is_channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, problem.w.rank(),
                as_ints(problem.w.shape).data());
    GPUOPS_CALL(cudnnSetConvolutionNdDescriptor, conv.get(), problem.stride.size(),
                as_ints(problem.padding).data(), as_ints(problem.stride).data(),
                as_ints(problem.dilation).data(), CUDNN_CROSS_CORRELATION, accumulator_type(dtype));
    GPUOPS_CALL(cudnnSetConvolutionGroupCount, conv.get(), as_int(problem.groups));
    GPUOPS_CALL(cudnnSetConvolutionMathType, conv.get(), math_type(dtype));
  }

  Owned<cudnnTensorDescriptor_t> x;
  Owned<cudnnTensorDescriptor_t> y;
  Owned<cudnnFilterDescriptor_t> w;
  Owned<cudnnConvolutionDescriptor_t> conv;
};

// Calls one of the three ranking functions, which fill in an array of `Result`.
template <class Result, class Member, class Rank>
std::vector<cudnnAlgorithm> ranked(Member member, Rank rank) {
  Result results[32];
  int count = 0;
  check(rank(int{std::size(results)}, &count, results), "ranking cuDNN's algorithms");
  std::vector<cudnnAlgorithm> algorithms;
  for (const Result& result : std::span(results, count)) {
    if (result.status == CUDNN_STATUS_SUCCESS) {
      algorithms.emplace_back().algo.*member = result.algo;
    }
  }
  return algorithms;
}

std::vector<cudnnAlgorithm> candidates(cudnnHandle_t handle, AlgorithmKind direction,
                                       const Descriptors& all) {
  using Union = decltype(cudnnAlgorithm::algo);
  const auto [x, y, w, conv] = std::tuple(all.x.get(), all.y.get(), all.w.get(), all.conv.get());
  if (direction == ConvForward) {
    return ranked<cudnnConvolutionFwdAlgoPerf_t>(
        &Union::convFwdAlgo,
        std::bind_front(api().cudnnGetConvolutionForwardAlgorithm_v7, handle, x, w, conv, y));
  }
  if (direction == ConvBackwardData) {
    return ranked<cudnnConvolutionBwdDataAlgoPerf_t>(
        &Union::convBwdDataAlgo,
        std::bind_front(api().cudnnGetConvolutionBackwardDataAlgorithm_v7, handle, w, y, conv, x));
  }
  return ranked<cudnnConvolutionBwdFilterAlgoPerf_t>(
      &Union::convBwdFilterAlgo,
      std::bind_front(api().cudnnGetConvolutionBackwardFilterAlgorithm_v7, handle, x, y, conv, w));
}

size_t workspace_for(cudnnHandle_t handle, AlgorithmKind direction, const Descriptors& all,
                     cudnnAlgorithm algorithm) {
  size_t bytes = 0;
  if (direction == ConvForward) {
    GPUOPS_CALL(cudnnGetConvolutionForwardWorkspaceSize, handle, all.x.get(), all.w.get(),
                all.conv.get(), all.y.get(), algorithm.algo.convFwdAlgo, &bytes);
  } else if (direction == ConvBackwardData) {
    GPUOPS_CALL(cudnnGetConvolutionBackwardDataWorkspaceSize, handle, all.w.get(), all.y.get(),
                all.conv.get(), all.x.get(), algorithm.algo.convBwdDataAlgo, &bytes);
  } else {
    GPUOPS_CALL(cudnnGetConvolutionBackwardFilterWorkspaceSize, handle, all.x.get(), all.y.get(),
                all.conv.get(), all.w.get(), algorithm.algo.convBwdFilterAlgo, &bytes);
  }
  return bytes;
}

}  // namespace

Algorithms classic_algorithms(Context& context, const ConvProblem& problem) {
  const auto list = [&] {
    const Descriptors all(problem);
    Algorithms algorithms;
    for (const cudnnAlgorithm candidate : candidates(context.cudnn(), problem.direction, all)) {
      // The ranking has each algorithm once for each kind of arithmetic. Only ours matters.
      const Algorithm algorithm = describe(problem.direction, candidate);
      const auto bytes = if_supported(
          [&] { return workspace_for(context.cudnn(), problem.direction, all, candidate); });
      if (bytes && std::cmp_less_equal(*bytes, context.memory_bytes / 8) &&
          std::ranges::count(algorithms, algorithm.name, &Algorithm::name) == 0) {
        algorithms.push_back(algorithm);
      }
    }
    return algorithms;
  };
  return if_supported(list).value_or(Algorithms{});
}

ConvKernel classic_kernel(Context& context, const ConvProblem& problem, cudnnAlgorithm algorithm) {
  const Descriptors all(problem);
  const AlgorithmKind direction = problem.direction;
  const size_t bytes = workspace_for(context.cudnn(), direction, all, algorithm);
  const void* alpha = one(problem.x.dtype);
  const void* beta = zero(problem.x.dtype);
  const auto run = [=, &context](const ConvArrays& arrays) {
    if (direction == ConvForward) {
      GPUOPS_CALL(cudnnConvolutionForward, context.cudnn(), alpha, all.x.get(), arrays.first,
                  all.w.get(), arrays.second, all.conv.get(), algorithm.algo.convFwdAlgo,
                  arrays.workspace, bytes, beta, all.y.get(), arrays.result);
    } else if (direction == ConvBackwardData) {
      GPUOPS_CALL(cudnnConvolutionBackwardData, context.cudnn(), alpha, all.w.get(), arrays.second,
                  all.y.get(), arrays.first, all.conv.get(), algorithm.algo.convBwdDataAlgo,
                  arrays.workspace, bytes, beta, all.x.get(), arrays.result);
    } else {
      GPUOPS_CALL(cudnnConvolutionBackwardFilter, context.cudnn(), alpha, all.x.get(), arrays.first,
                  all.y.get(), arrays.second, all.conv.get(), algorithm.algo.convBwdFilterAlgo,
                  arrays.workspace, bytes, beta, all.w.get(), arrays.result);
    }
  };
  return {"cuDNN's " + describe(direction, algorithm).name, static_cast<int64_t>(bytes), run};
}

}  // namespace gpuops::cudnn
