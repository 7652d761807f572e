// DirectML's windows have two or three axes, so a 1-D one gets a height of 1.
#pragma once

#include "backends/directml/graph/shape.h"
#include "ops/window.h"

namespace gpuops::directml {

inline ops::Window with_height(const ops::Window& window) {
  if (window.rank() > 1) {
    return window;
  }
  return {join({1}, window.kernel), join({1}, window.stride), join({1}, window.dilation),
          join({0}, window.before), join({0}, window.after)};
}

inline Dims with_height(const Dims& shape) {
  return shape.size() > 3 ? shape : Dims{shape[0], shape[1], 1, shape[2]};
}

inline Value with_height(const Value& x) {
  return reshape(x, with_height(x.shape));
}

// For the output of an operator on `x`: channels-last if that is, else row-major.
inline Layout image_layout(const Value& x, DType dtype, const Dims& shape) {
  const TensorType type{dtype, with_height(shape)};
  const bool is_channels_last = x.shape[1] > 1 && !x.is_row_major() && x.strides[1] == 1;
  return is_channels_last ? Layout::dense(type, channels_last(type.rank()))
                          : Layout::row_major(type);
}

// (K,) as (1, K, 1, ...).
inline Value per_channel(const Value& x, int rank) {
  return packed(reshape(x, ops::along_axis(rank, 1, x.size())));
}

}  // namespace gpuops::directml
