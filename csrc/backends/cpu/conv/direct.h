// Convolution as an implicit matrix product: the micro-kernel reads the image where it lies,
// through tables of offsets. Dense, grouped and depthwise layers, floats and integers, all come
// this way.
#pragma once

#include "backends/cpu/conv/blocking.h"

namespace gpuops::cpu {

// One sweep of a forward convolution or of a data gradient.
class DirectSweep {
 public:
  // `weight_taps` counts all taps of the packed weights, of which the sweep may use only some.
  DirectSweep(const Sweep& sweep, const Channels& channels, int64_t weight_taps,
              int64_t element_bytes, int64_t lanes, bool always_stages);

  // `output` brings what belongs to the result: c, the bias, and for integers the requantization.
  template <class T>
  void run(Multiply<T> kernel, const Source<T>& source, const T* packed_weights,
           const Product<T>& output, const Proceed& proceed = {}) const;

 private:
  struct Partition {
    int64_t slabs;
    int64_t pixels_per_box;
    int64_t pitch;
  };

  static Partition partition(const Sweep& sweep, const Channels& channels, int64_t element_bytes,
                             int64_t lanes, bool always_stages);

  Sweep sweep_;
  const Channels& channels_;
  int64_t weight_taps_;
  Partition partition_;
  Boxes boxes_;
  double work_;
  std::vector<int64_t> source_rows_;
  std::vector<int64_t> output_rows_;
  std::vector<int64_t> source_segments_;
  std::vector<int64_t> weight_segments_;  // In rows of a packed panel.
  int64_t depth_;
  int64_t source_step_ = 1;
  int64_t weight_step_ = 1;
};

}  // namespace gpuops::cpu
