// The weight gradient as an implicit matrix product, and how threads share any weight gradient.
#pragma once

#include "backends/cpu/conv/blocking.h"

namespace gpuops::cpu {

// In elements. Each thread can afford a copy of its own.
inline constexpr int64_t kSmallGradient = 64 << 10;

// How a weight gradient is cut along its channels.
struct Slabs {
  int64_t count;
  int64_t parts;  // Runs of slabs, which different threads take.
};

Slabs filter_slabs(const Channels& channels, const Sweep& sweep, int64_t threads);

// A weight gradient, as [source channel in its group][tap][output channel].
class DirectFilterGradient {
 public:
  DirectFilterGradient(const Kernels& kernels, const Sweep& sweep, const Channels& channels,
                       int64_t element_bytes);

  template <class T>
  void run(const T* x, const T* dy, T* dw) const;

  // For a pointwise layer: adds what a run of pixels gives, on this thread.
  template <class T>
  void add_run(const T* x, const T* dy, int64_t pixels, T* dw, Lookahead& lookahead) const;
  int64_t advances_of_run(int64_t pixels) const;

 private:
  int64_t boxes_of_run(int64_t pixels) const {
    return ceil_div(pixels, boxes_.full_shape().product());
  }
  template <class T>
  int64_t packed_size() const {
    return boxes_.full_shape().product() * kernels_.panel_vectors * kernels_.lanes<T>();
  }
  // `scratch` is for the staged x and a packed panel of dy. `product` brings c and how to write it.
  template <class T>
  void add_box(const Source<T>& source, std::span<const T> dy, const Boxes::Box& box,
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
// A thread that has a whole sum to itself goes by parts, as below.
template <class T>
void sum_in_parallel(const Kernels& kernels, int64_t threads, Slabs slabs, int64_t items, T* total,
                     int64_t size,
                     const std::function<void(Range slabs, Range items, T* sum)>& task,
                     int64_t longest = 256);

// A sliding kernel adds up a few pixels at a time, and so may take only this many into one sum.
inline constexpr int64_t kPixelsPerPart = 4096;

// Computes a sum over `items` into `total`, in order and on this thread. `part` writes that of at
// most `longest`, since sums of sums round better than one long one.
template <class T>
void sum_in_parts(const Kernels& kernels, Range items, int64_t longest, T* total, int64_t size,
                  const std::function<void(Range items, T* sum)>& part) {
  constexpr int64_t kMostParts = 64;
  const int64_t parts = std::min(ceil_div(items.size(), longest), kMostParts);
  if (parts <= 1) {
    return part(items, total);
  }
  const Scratch<T> later(size);
  for (int64_t index = 0; index < parts; ++index) {
    const Range some = split(items.size(), parts, index);
    sum_in_parts(kernels, {items.begin + some.begin, items.begin + some.end}, longest,
                 index == 0 ? total : later.data(), size, part);
    if (index > 0) {
      kernels.add_to(kLaneOf<T>, total, later.data(), size);
    }
  }
}

}  // namespace gpuops::cpu
