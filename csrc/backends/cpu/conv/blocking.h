// What the direct kernels of all three directions share: how large a box is, and how it is read.
#pragma once

#include "backends/cpu/conv/boxes.h"
#include "backends/cpu/conv/channels.h"

namespace gpuops::cpu {

// In vector instructions.
double work_of(const Sweep& sweep, const Channels& channels, int64_t lanes);

bool needs_staging(const Sweep& sweep, const Channels& channels, int64_t lanes);

// As many outputs as keep two boxes within a second-level cache, this one and the one that is
// being fetched, but `fewest` to pay for bringing in the weights.
int64_t pixels_in_cache(const Sweep& sweep, const Channels& channels, int64_t element_bytes,
                        int64_t fewest);

// Up to this size, fetching images ahead costs more than it saves. In training they may have been
// written long ago; 8-bit ones come straight from the layer before.
template <class T>
inline constexpr int64_t kCachedBytes = std::is_integral_v<T> ? 16 << 20 : 2 << 20;

// What the box after `index` will read and write, to be fetched during `tiles` tiles of work.
Lookahead look_past(const Boxes& boxes, const Sweep& sweep, int64_t index, int64_t tiles,
                    Image source, Image output, int64_t cached_bytes = kCachedBytes<float>);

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

}  // namespace gpuops::cpu
