// The kernels of 8-bit convolution. They go through the same sweeps as floats, on 32-bit words.
//
// With dot-product instructions and symmetric weights a word is four bytes, and the input's zero
// point is corrected for through the bias. Otherwise both zero points are subtracted as the bytes
// are widened to 16 bits, two to a word.
#pragma once

#include <memory>

#include "backends/cpu/conv/boxes.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/simd/kernels.h"

namespace gpuops::cpu {

// A channels-last array. Each `byte ^ flip` is its distance from its type's lowest value, and zero
// points are given in the same way.
struct Bytes {
  const uint8_t* data;
  uint8_t flip;
};

class ByteKernel {
 public:
  struct Packed {
    Memory words;                // None if the kernel would not be exact with these weights.
    std::vector<uint32_t> sums;  // By output channel.
  };

  struct Output {
    uint8_t* y;
    const int32_t* bias;
    Requantization requantization;
    Proceed proceed;  // Only a kernel that needs 7 bits calls this.
  };

  virtual ~ByteKernel() = default;

  // Kernels of one name pack the same weights in the same way.
  virtual const char* name() const = 0;
  virtual Packed pack(Bytes w, std::span<const uint8_t> zero_points) const = 0;
  virtual void run(Bytes x, int32_t zero_point, const Packed& weights, Output output) const = 0;
};

// Null unless F(2x2, 3x3) is exact for the layer, and faster than its products of 16-bit pairs; or
// with `large_tiles`, unless F(4x4, 3x3) is faster still.
std::shared_ptr<const ByteKernel> winograd_byte_kernel(const Kernels& kernels, const Sweep& sweep,
                                                       const Dims& w_shape, bool large_tiles);

struct ByteKernels {
  ByteKernels(const Kernels& kernels, const Sweep& sweep, int64_t groups, const Dims& w_shape,
              bool x_is_unsigned);

  std::shared_ptr<const ByteKernel> general;
  std::shared_ptr<const ByteKernel> usual;  // For symmetric weights and multipliers below 1.
  bool needs_7_bits = false;  // Whether that would saturate, unless x or the weights have no more.
  const char* further_condition = "";  // For `explain`.
};

}  // namespace gpuops::cpu
