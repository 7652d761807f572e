// Memory on a device, and a strided view of it.
#pragma once

#include <cstddef>
#include <memory>
#include <variant>
#include <vector>

#include "core/cache.h"
#include "core/layout.h"

namespace gpuops {

class Backend;

// On a device other than the CPU, every buffer starts at a multiple of this.
inline constexpr int64_t kVectorAlignment = 16;

// A block of one device's memory. Each owner of memory derives from this, and frees it.
class Buffer {
 public:
  Buffer(Backend& device, void* handle) : device(device), handle(handle) {}
  Buffer(const Buffer&) = delete;
  virtual ~Buffer() = default;

  // Promises that the contents will never change, so that kernels may keep packed copies.
  void freeze() {
    read_only = true;
    packed = std::make_unique<Cache<const void>>(8);
  }

  Backend& device;
  // On the CPU an address. On any other device only its back end knows what this is.
  void* const handle;
  bool read_only = false;
  bool is_borrowed = false;                   // From another library, whose user may write to it.
  std::unique_ptr<Cache<const void>> packed;  // Null unless frozen.
  // Where the contents mean something only to the algorithm that wrote them, its name.
  std::string format;
};

struct Tensor : Layout {
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;       // Bytes from the buffer's handle to the element at index zero.
  bool is_donated = false;  // As a plan's input: its memory may be used for a result.

  // Uninitialised.
  static Tensor allocate(Backend& device, const Layout& dense_layout);

  Backend& device() const { return buffer->device; }

  bool is_read_only() const { return buffer->read_only || is_broadcast(); }

  // For tensors on the CPU only.
  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(buffer->handle) + offset);
  }
};

using Tensors = std::vector<Tensor>;

// A number that is not in an array. Integers are kept apart, since a double cannot hold them all.
using Number = std::variant<int64_t, double>;

void write_number(Number number, DType dtype, void* destination);

}  // namespace gpuops
