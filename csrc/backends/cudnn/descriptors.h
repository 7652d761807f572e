// What all of cuDNN's calls have in common: types, tensors and the kind of arithmetic.
#pragma once

#include <vector>

#include "backends/cudnn/context.h"

namespace gpuops::cudnn {

// Makes a descriptor with the library's pair of functions for it.
template <class Handle, class Destroy>
Owned<Handle> create(cudnnStatus_t (*make)(Handle*), Destroy destroy) {
  Handle handle = nullptr;
  check(make(&handle), "creating a cuDNN descriptor");
  return own(handle, destroy);
}

cudnnDataType_t data_type(DType dtype);
// That in which sums over `dtype` are taken.
cudnnDataType_t accumulator_type(DType dtype);
// Whether arithmetic on `dtype` may use tensor cores, which would round float32 to TF32.
bool may_use_tensor_cores(DType dtype);
cudnnMathType_t math_type(DType dtype);

// For calls that take 32-bit sizes. Larger ones are unsupported.
int as_int(int64_t size);
std::vector<int> as_ints(const Dims& sizes);

Owned<cudnnTensorDescriptor_t> tensor_descriptor(const Layout& layout);

// The factors of `result = alpha * computed + beta * result`, in the type that `dtype` calls for.
const void* one(DType dtype);
const void* zero(DType dtype);

}  // namespace gpuops::cudnn
