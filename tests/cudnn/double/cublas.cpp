// The matrix product, against the real header. That also checks gpuops' own declarations.
#include <cublas_v2.h>
#include <nvrtc.h>

#include "backends/cudnn/declarations.h"
#include "double.h"

namespace {

namespace ours = gpuops::cudnn::declared;

// A type as a call passes it: enums are integers, and handles are all alike.
template <class T>
struct Passed {
  using Type =
      std::conditional_t<std::is_enum_v<T>, int, std::conditional_t<std::is_class_v<T>, void, T>>;
};
template <class T>
struct Passed<T*> {
  using Type = typename Passed<T>::Type*;
};
template <class Result, class... Parameters>
struct Passed<Result(Parameters...)> {
  using Type = typename Passed<Result>::Type(typename Passed<Parameters>::Type...);
};

#define SAME(function) \
  static_assert(       \
      std::is_same_v<Passed<decltype(ours::function)>::Type, Passed<decltype(::function)>::Type>);
SAME(nvrtcGetErrorString)
SAME(nvrtcVersion)
SAME(nvrtcGetNumSupportedArchs)
SAME(nvrtcGetSupportedArchs)
SAME(nvrtcCreateProgram)
SAME(nvrtcDestroyProgram)
SAME(nvrtcCompileProgram)
SAME(nvrtcGetProgramLogSize)
SAME(nvrtcGetProgramLog)
SAME(nvrtcGetCUBINSize)
SAME(nvrtcGetCUBIN)
SAME(nvrtcGetPTXSize)
SAME(nvrtcGetPTX)
SAME(cublasGetStatusString)
SAME(cublasCreate_v2)
SAME(cublasSetMathMode)
SAME(cublasSetStream_v2)
SAME(cublasSetWorkspace_v2)
static_assert(int(ours::BlasStatus::OutOfMemory) == CUBLAS_STATUS_ALLOC_FAILED);

}  // namespace

struct cublasContext {
  int device = current_device();
  CUstream stream = nullptr;
  bool has_workspace = false;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

const char* cublasGetStatusString(cublasStatus_t) {
  return "an error of the double";
}

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  return call(__func__, CUBLAS_STATUS_INVALID_VALUE, [&] {
    expect_on_device(workspace, bytes);
    handle->has_workspace = true;
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
    int n, int k, const void* alpha, const void* a_data, cudaDataType a_type, int a_pitch,
    long long a_stride, const void* b_data, cudaDataType b_type, int b_pitch, long long b_stride,
    const void* beta, void* c_data, cudaDataType c_type, int c_pitch, long long c_stride, int count,
    cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return call(__func__, CUBLAS_STATUS_INVALID_VALUE, [&] {
    EXPECT(handle->device == current_device() && handle->has_workspace);
    EXPECT(handle->math == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    EXPECT(algorithm == CUBLAS_GEMM_DEFAULT && a_type == c_type && b_type == c_type);
    if (c_type == CUDA_R_64F) {
      EXPECT(compute == CUBLAS_COMPUTE_64F && *(double*)alpha == 1 && *(double*)beta == 0);
    } else {
      const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && c_type == CUDA_R_32F;
      number("tf32_calls") += is_tf32;
      EXPECT((compute == CUBLAS_COMPUTE_32F || is_tf32) && *(float*)alpha == 1 &&
             *(float*)beta == 0);
    }
    const cudnnDataType_t type = std::map<cudaDataType, cudnnDataType_t>{
        {CUDA_R_16F, CUDNN_DATA_HALF},
        {CUDA_R_16BF, CUDNN_DATA_BFLOAT16},
        {CUDA_R_32F, CUDNN_DATA_FLOAT},
        {CUDA_R_64F,
         CUDNN_DATA_DOUBLE}}.at(c_type);
    const auto matrices = [&](const void* data, cublasOperation_t operation, int rows, int columns,
                              int pitch, int64_t stride) {
      const bool is_plain = operation == CUBLAS_OP_N;
      EXPECT((is_plain || operation == CUBLAS_OP_T) && pitch >= (is_plain ? rows : columns));
      return DeviceArray(data, type, {count, rows, columns},
                         {stride, is_plain ? 1 : pitch, is_plain ? pitch : 1});
    };
    submit(handle->stream, [=, a = matrices(a_data, a_operation, m, k, a_pitch, a_stride),
                            b = matrices(b_data, b_operation, k, n, b_pitch, b_stride),
                            c = matrices(c_data, CUBLAS_OP_N, m, n, c_pitch, c_stride)] {
      const Numbers left = a.read();
      const Numbers right = b.read();
      Numbers product(c.size());
      for (int64_t row = 0; row < int64_t{count} * m; ++row) {
        for (int inner = 0; inner < k; ++inner) {
          for (int column = 0; column < n; ++column) {
            product[row * n + column] +=
                left[row * k + inner] * right[(row / m * k + inner) * n + column];
          }
        }
      }
      c.write(product);
    });
  });
}
