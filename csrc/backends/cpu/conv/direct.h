// Convolution as an implicit matrix product: the micro-kernel reads the image where it lies,
// through tables of offsets. Dense, grouped and depthwise layers, floats and integers, all come
// this way.
#pragma once

#include "backends/cpu/conv/boxes.h"
#include "backends/cpu/conv/channels.h"

namespace gpuops::cpu {

template <class T>
Source<T> plain_source(const Kernels& kernels, const T* data, int64_t channels) {
  return {{data, channels * int64_t{sizeof(T)}},
          T(0),
          [&kernels, data, channels](Range pixels, Range some, T* to, int64_t pitch) {
            const Matrix<const T> from{data + pixels.begin * channels + some.begin, channels};
            if (pitch == channels && some.size() == channels) {
              copy_matrix<T>(kernels, from, {to, 0}, 1, pixels.size() * channels);
            } else {
              // Rounding up zeroes the lanes that a depthwise kernel reads past the last channel.
              const int64_t width = std::min(pitch, round_up(some.size(), kernels.lanes<T>()));
              pack_panel<T>(kernels, from, {to, pitch}, pixels.size(), {0, some.size(), width});
            }
          }};
}

// One sweep of a forward convolution or of a data gradient.
class DirectSweep {
 public:
  // `weight_taps` counts all taps of the packed weights, of which the sweep may use only some.
  DirectSweep(const Sweep& sweep, const Channels& channels, int64_t weight_taps,
              int64_t element_bytes, int64_t lanes, bool always_stages);

  // `output` brings what belongs to the result: c, the bias, and for integers the requantization.
  template <class T>
  void run(Multiply<T> kernel, const Source<T>& source, const T* packed_weights,
           const Product<T>& output) const;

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

// How a weight gradient is cut along its channels.
struct Slabs {
  int64_t count;
  int64_t parts;  // Runs of slabs, which different threads take.
};

Slabs filter_slabs(const Channels& channels, int64_t taps, int64_t threads);

// A weight gradient, as [source channel in its group][tap][output channel].
class DirectFilterGradient {
 public:
  DirectFilterGradient(const Kernels& kernels, const Sweep& sweep, const Channels& channels,
                       int64_t element_bytes);

  template <class T>
  void run(const T* x, const T* dy, T* dw) const;

 private:
  // `scratch` is for the staged x and a packed panel of dy. `product` brings c and how to write it.
  template <class T>
  void add_box(const Source<T>& source, const T* dy, const Boxes::Box& box,
               std::span<const Channels::GroupPanel> slab, std::pair<T*, T*> scratch,
               Product<T> product) const;
  const Kernels& kernels_;
  Sweep sweep_;
  const Channels& channels_;
  int64_t threads_;
  Slabs slabs_;
  Boxes boxes_;
  std::vector<int64_t> source_rows_;
  std::vector<int64_t> result_rows_;
  std::vector<int64_t> source_lines_;
};

// Computes a sum over `items`, such as boxes, into `total`, in `slabs` disjoint parts. Threads that
// the slabs leave idle take ranges of the items and sum into copies, which are then added in order.
template <class T>
void sum_in_parallel(const Kernels& kernels, int64_t threads, Slabs slabs, int64_t items, T* total,
                     int64_t size,
                     const std::function<void(Range slabs, Range items, T* sum)>& task);

}  // namespace gpuops::cpu
