#include "backends/cudnn/descriptors.h"

#include "core/settings.h"

namespace gpuops::cudnn {
namespace {

constexpr float kFloats[] = {0, 1};
constexpr double kDoubles[] = {0, 1};

const void* factor(DType dtype, int value) {
  return dtype == DType::Float64 ? static_cast<const void*>(&kDoubles[value]) : &kFloats[value];
}

}  // namespace

cudnnDataType_t data_type(DType dtype) {
  constexpr cudnnDataType_t kTypes[kDTypeCount] = {
      CUDNN_DATA_BOOLEAN, CUDNN_DATA_UINT8,    CUDNN_DATA_INT8,  CUDNN_DATA_INT32, CUDNN_DATA_INT64,
      CUDNN_DATA_HALF,    CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE};
  return kTypes[static_cast<int>(dtype)];
}

cudnnDataType_t accumulator_type(DType dtype) {
  return data_type(is_float(dtype) ? compute_type(dtype) : DType::Int32);
}

bool may_use_tensor_cores(DType dtype) {
  return dtype != DType::Float32 || tf32_allowed;
}

cudnnMathType_t math_type(DType dtype) {
  if (is_half(dtype)) {
    return CUDNN_TENSOR_OP_MATH;
  }
  return may_use_tensor_cores(dtype) ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
}

int as_int(int64_t size) {
  if (size > INT32_MAX) {
    fail(ErrorKind::Unsupported, "NVIDIA's libraries take no size or stride of ", size);
  }
  return static_cast<int>(size);
}

std::vector<int> as_ints(const Dims& sizes) {
  std::vector<int> result(sizes.size());
  std::ranges::transform(sizes, result.begin(), as_int);
  return result;
}

Owned<cudnnTensorDescriptor_t> tensor_descriptor(const Layout& layout) {
  const auto descriptor =
      create(api().cudnnCreateTensorDescriptor, api().cudnnDestroyTensorDescriptor);
  GPUOPS_CALL(cudnnSetTensorNdDescriptor, descriptor.get(), data_type(layout.dtype), layout.rank(),
              as_ints(layout.shape).data(), as_ints(layout.strides).data());
  return descriptor;
}

const void* one(DType dtype) {
  return factor(dtype, 1);
}

const void* zero(DType dtype) {
  return factor(dtype, 0);
}

}  // namespace gpuops::cudnn
