// A fused group that runs on one line of an image at a time.
#pragma once

#include "backends/cpu/bands/bands.h"
#include "backends/cpu/loop.h"
#include "backends/cpu/memory.h"
#include "passes/fuse.h"

namespace gpuops::cpu {

class LineLoop {
 public:
  // Whether all its arrays are as large as the image, or have one value for each channel or for
  // all, and whether all its reductions are sums for each channel.
  static bool suits(const passes::Fused& op, const TensorType& image);

  // `arrays` are the body's inputs and then its outputs, with images channels-last. One image is
  // null, since the caller hands over its lines.
  LineLoop(const Kernels& kernels, const passes::Fused& op, const Lines& lines,
           const std::vector<Operand>& arrays);

  std::vector<Operand> images() const;  // The others.
  const std::vector<Operand>& sums() const { return sums_; }

  class Worker {
   public:
    Worker(const LineLoop& owner, const Frame& frame);
    // Adds to `sums`, which has a row of channels for each.
    void run(int64_t line, const void* handed_over, void* sums = nullptr);

   private:
    const LineLoop& owner_;
    const Scratch<std::byte> line_sums_;
    std::vector<steps::Place> places_;
    Frame frame_{};
    std::optional<Loop::Runner> runners_[2];
  };

 private:
  // The storages of the loops' own frame. One for each of `arrays_` follows.
  enum Storage { kHandedOver, kSums, kFirstArray };

  struct Array {
    Operand operand;
    int64_t pixel_bytes;  // 0 unless it is an image.
  };

  const Kernels& kernels_;
  Lines lines_;
  std::vector<Array> arrays_;
  std::vector<Operand> sums_;
  std::vector<Loop> loops_;  // For a whole line, and for a short one.
};

}  // namespace gpuops::cpu
