#pragma once

#include <atomic>

#include "backends/directml/runtime/queue.h"
#include "core/tensor.h"

namespace gpuops::directml {

struct DeviceBuffer final : Buffer {
  DeviceBuffer(Backend& device, Memory owned)
      : Buffer(device, owned.get()), memory(std::move(owned)) {}

  static inline std::atomic<int64_t> count{0};

  const Memory memory;
  const int64_t serial = ++count;  // Unlike an address, never used again.
};

// `bytes` of a tensor's buffer, from `first` bytes past the element at index zero.
inline Range range_in(const Tensor& tensor, int64_t first, int64_t bytes) {
  return {static_cast<ID3D12Resource*>(tensor.buffer->handle),
          static_cast<UINT64>(tensor.offset + first), static_cast<UINT64>(bytes)};
}

inline Range range_in(const Tensor& dense) {
  return range_in(dense, 0, dense.bytes());
}

}  // namespace gpuops::directml
