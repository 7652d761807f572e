// A test double for two H100s: the driver, and those calls of NVRTC, cuBLAS and cuDNN that need a
// GPU. Every other call reaches NVIDIA's real libraries, which this one is linked against.
//
// Work is queued and runs only when someone waits for it, so memory that is freed or changed too
// early gives a wrong result. Fresh memory is NaN. The arithmetic shares no code with gpuops.
#pragma once

#include <cuda.h>
#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// NVIDIA's own definition of a function that the double replaces.
#define REAL(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))

#define EXPECT(condition) \
  ((condition) ? void() : throw std::logic_error(__FILE__ ": expected " #condition))

using Numbers = std::vector<double>;
using Sizes = std::vector<int64_t>;

extern std::recursive_mutex& everything;

// Named numbers that tests read and set: how often each call was made, and planted faults.
int64_t& number(const std::string& name);

void report(const std::exception& error);

// Runs one of the library's calls. A broken expectation becomes `failure`.
template <class Status, class Body>
Status call(const std::string& name, Status failure, Body body) {
  const std::lock_guard lock(everything);
  ++number(name);
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Status{};
    } else {
      return body();
    }
  } catch (const std::exception& error) {
    report(error);
    return failure;
  }
}

void submit(CUstream stream, std::function<void()> work);
// That the bytes lie within one allocation of the current device.
void expect_on_device(const void* address, size_t bytes);
int current_device();

// The stream of a cuDNN handle, which has to be one of the current device.
CUstream stream_of(cudnnHandle_t handle);
// Checks a workspace now, and returns work that scribbles on it.
std::function<void()> use_workspace(void* address, size_t bytes, size_t needed);

// A strided array in device memory. Its values are read and written in row-major order.
struct DeviceArray {
  DeviceArray(const void* data, cudnnDataType_t type, Sizes shape, Sizes strides = {});
  DeviceArray(const void* data, cudnnTensorDescriptor_t descriptor);

  int64_t size() const;
  Numbers read() const;
  void write(const Numbers& values) const;

  char* data;
  cudnnDataType_t type;
  Sizes shape;
  Sizes strides;
};

size_t bytes_of(cudnnDataType_t type);

// With two or three spatial axes.
struct Convolution {
  enum Direction { kForward, kData, kFilter };

  // The array that `direction` computes, from the other two.
  Numbers compute(Direction direction, const DeviceArray& x, const DeviceArray& w,
                  const DeviceArray& y) const;

  Sizes padding;
  Sizes stride;
  Sizes dilation;
};
