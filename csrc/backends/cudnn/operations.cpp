#include "backends/cudnn/operations.h"

namespace gpuops::cudnn {

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  GPUOPS_CALL(cudnnBackendCreateDescriptor, type, &handle);
  handle_.reset(handle, api().cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Dims& values) {
  return set(name, CUDNN_TYPE_INT64, std::span<const int64_t>(values.begin(), values.end()));
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<Descriptor>& others) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& other : others) {
    handles.push_back(kept_.emplace_back(other).get());
  }
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR,
             std::span<const cudnnBackendDescriptor_t>(handles));
}

Descriptor& Descriptor::finalize() {
  GPUOPS_CALL(cudnnBackendFinalize, get());
  return *this;
}

int64_t Descriptor::get_integer(cudnnBackendAttributeName_t name) const {
  int64_t value = 0;
  int64_t count = 0;
  GPUOPS_CALL(cudnnBackendGetAttribute, get(), name, CUDNN_TYPE_INT64, 1, &count, &value);
  return value;
}

std::vector<Descriptor> Descriptor::get(cudnnBackendAttributeName_t name,
                                        cudnnBackendDescriptorType_t type, int64_t most) const {
  std::vector<Descriptor> results;
  std::vector<cudnnBackendDescriptor_t> handles;
  while (std::ssize(results) < most) {
    handles.push_back(results.emplace_back(type).get());
  }
  int64_t count = 0;
  GPUOPS_CALL(cudnnBackendGetAttribute, get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count,
              handles.data());
  results.erase(results.begin() + std::min(count, most), results.end());
  return results;
}

namespace {

using enum AlgorithmKind;

// Any other id is of a value that is never stored.
Descriptor tensor(const Layout& layout, int64_t id) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(layout.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kVectorAlignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id > kThird)
      .finalize();
}

// The graph API has one set of names for each direction. It finds the groups from the shapes.
struct ConvNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t geometry, first, second, result, alpha, beta;
};

constexpr ConvNames kConvNames[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

Descriptor convolution(const ConvProblem& problem, const Descriptor& result) {
  const Descriptor geometry = Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                                  .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                                       accumulator_type(problem.x.dtype))
                                  .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                                       CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
                                  .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
                                       int64_t{problem.stride.size()})
                                  .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, problem.padding)
                                  .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, problem.padding)
                                  .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, problem.dilation)
                                  .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, problem.stride)
                                  .finalize();
  const ConvNames& names = kConvNames[static_cast<int>(problem.direction)];
  Descriptor operation(names.operation);
  operation.set(names.geometry, {geometry})
      .set(names.first, {tensor(problem.first(), kFirst)})
      .set(names.second, {tensor(problem.second(), kSecond)})
      .set(names.result, {result});
  if (problem.x.dtype == DType::Float64) {
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0f).set(names.beta, CUDNN_TYPE_FLOAT, 0.0f);
  }
  return operation.finalize();
}

// Its arrays are still to be set.
Descriptor pointwise(cudnnPointwiseMode_t mode) {
  const Descriptor function =
      Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
               CUDNN_PROPAGATE_NAN)
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function});
}

std::vector<Descriptor> operations(const ConvProblem& problem) {
  const Descriptor result = tensor(problem.result(), kResult);
  if (problem.epilogue == Epilogue::None) {
    return {convolution(problem, result)};
  }
  const Layout unrounded{{DType::Float32, problem.result().shape}, problem.result().strides};
  const Descriptor convolved = tensor(unrounded, kThird + 1);
  const Descriptor third = tensor(problem.third(), kThird);
  if (problem.epilogue == Epilogue::ReluGrad) {
    return {convolution(problem, convolved),
            pointwise(CUDNN_POINTWISE_RELU_BWD)
                .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {third})
                .set(CUDNN_ATTR_OPERATION_POINTWISE_DYDESC, {convolved})
                .set(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC, {result})
                .finalize()};
  }
  const bool has_relu = problem.epilogue == Epilogue::BiasRelu;
  const Descriptor biased = has_relu ? tensor(unrounded, kThird + 2) : result;
  std::vector all{convolution(problem, convolved),
                  pointwise(CUDNN_POINTWISE_ADD)
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {convolved})
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {third})
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {biased})
                      .finalize()};
  if (has_relu) {
    all.push_back(pointwise(CUDNN_POINTWISE_RELU_FWD)
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {biased})
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result})
                      .finalize());
  }
  return all;
}

}  // namespace

Descriptor operation_graph(Context& context, const ConvProblem& problem) {
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, context.cudnn())
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations(problem))
      .finalize();
}

}  // namespace gpuops::cudnn
