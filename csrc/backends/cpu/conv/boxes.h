// Cuts a sweep's outputs into boxes, each small enough for its source to stay in cache.
//
// The kernels have no notion of padding. Where a sweep has some, a box's window of the source is
// first "staged": copied to scratch memory with its padding around it.
#pragma once

#include <functional>

#include "backends/cpu/conv/sweep.h"
#include "backends/cpu/simd/lookahead.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {

// A channels-last array, as a run of pixels.
struct Image {
  const void* data = nullptr;
  int64_t pixel_bytes = 0;

  void fetch(Range pixels, int64_t tiles, Lookahead& lookahead) const {
    constexpr int64_t kMostBytes = 400 << 10;  // More would push out what is in use.
    if (const int64_t bytes = pixels.size() * pixel_bytes; bytes <= kMostBytes) {
      lookahead.add(static_cast<const std::byte*>(data) + pixels.begin * pixel_bytes, bytes, tiles);
    }
  }
};

// Where a sweep's source comes from. Channels are counted in elements of T.
template <class T>
struct Source {
  Image image;  // Read in place unless it is staged.
  T padding;
  // Copies some channels of a run of pixels to rows `pitch` apart.
  std::function<void(Range pixels, Range channels, T* destination, int64_t pitch)> copy;
};

// Is called for each box's run of outputs, when its source has just come into the cache. If it
// returns false, the sweep is given up.
using Proceed = std::function<bool(Range outputs)>;

class Boxes {
 public:
  // A box is a run of outputs in row-major order: whole along the inner axes, a range along one
  // axis, and a single index along the outer ones. So the offsets of a short box are the first of
  // those of a full one.
  struct Box {
    Dims start;
    Dims shape;
  };

  // A staged pixel takes `pitch` elements. A pitch of 0 reads `channels`-wide pixels in place.
  Boxes(const Sweep& sweep, int64_t pixels_per_box, int64_t pitch, int64_t channels);

  int64_t count() const { return grid_.product(); }
  Box at(int64_t index) const;
  const Dims& full_shape() const { return shape_; }
  int64_t staged_size() const { return pitch_ * window_.product(); }

  // The distances between neighbouring outputs and between neighbouring taps, in what `read` gives.
  Dims output_steps() const { return scaled(&Sweep::Axis::stride); }
  Dims tap_steps() const { return scaled(&Sweep::Axis::dilation); }

  // The pixels of the source from the box's first to its last.
  Range source_span(const Box& box) const;

  // The first of `channels` under the box's first tap, in the source itself or in `scratch`.
  template <class T>
  const T* read(const Box& box, const Source<T>& source, Range channels, T* scratch) const;

 private:
  Dims scaled(int64_t Sweep::Axis::* member) const;

  Sweep sweep_;
  int64_t pitch_;
  Dims shape_;
  Dims grid_;
  Dims window_;
  Dims source_strides_;  // In pixels.
  Dims read_strides_;    // In elements.
};

}  // namespace gpuops::cpu
