// How a convolution's two images are cut into lines, and its work into bands.
#pragma once

#include "backends/cpu/threads.h"
#include "core/graph.h"
#include "ops/conv.h"

namespace gpuops::cpu {

// A channels-last image. For a pointwise layer a line is any run of pixels, and the last is short.
struct Lines {
  Range pixels_of(Range lines) const {
    return {std::min(lines.begin * length, pixels), std::min(lines.end * length, pixels)};
  }
  int64_t pixels_in(int64_t line) const { return pixels_of({line, line + 1}).size(); }
  int64_t size() const { return length * channels; }  // Of a line, in elements.

  int64_t channels;
  int64_t pixels;
  int64_t length;
  int64_t per_sample;
  int64_t per_band = 1;
  int64_t lead = 0;  // How far past a band's own lines a kernel reads.
};

// A band is one line of y, and the lines of x that the stride moves on by.
struct Bands {
  Bands(const ops::Conv& op, int64_t element_bytes);

  int64_t count() const { return samples * per_sample; }
  // May be empty.
  Range lines_of(const Lines& image, int64_t band) const;

  bool is_pointwise;
  Lines x;
  Lines y;
  int64_t samples = 1;
  int64_t per_sample;
  int64_t reach = 1;  // How many lines a kernel reads at once, with those that it skips.
};

// Whether this is a convolution that can go by bands, and gains by it.
bool suits_bands(const Graph& graph, const Node& node);

}  // namespace gpuops::cpu
