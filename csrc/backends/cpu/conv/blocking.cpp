#include "backends/cpu/conv/blocking.h"

namespace gpuops::cpu {

using Axis = Sweep::Axis;

double work_of(const Sweep& sweep, const Channels& channels, int64_t lanes) {
  return double(sweep.pixels()) * double(sweep.taps() * channels.depth() + 4) *
         double(channels.packed_width() / lanes) / 2;
}

bool needs_staging(const Sweep& sweep, const Channels& channels, int64_t lanes) {
  return std::ranges::any_of(sweep.axes, &Axis::is_padded) ||
         (channels.is_depthwise() && channels.sources() % lanes != 0);
}

int64_t pixels_in_cache(const Sweep& sweep, const Channels& channels, int64_t element_bytes,
                        int64_t fewest) {
  // A pointwise layer has no border to pay for.
  const int64_t box_bytes = sweep.is_pointwise() ? 128 << 10 : 448 << 10;
  int64_t sources = channels.sources();
  for (const Axis& axis : sweep.axes) {
    if (axis.is_padded() && axis.stride > 8 * axis.window(1)) {
      return 1;  // A larger box would stage mostly cells that the stride skips.
    }
    sources *= std::min(axis.stride, axis.inputs);
  }
  return std::clamp<int64_t>(box_bytes / element_bytes / (sources + channels.outputs()), fewest,
                             1024);
}

Lookahead look_past(const Boxes& boxes, const Sweep& sweep, int64_t index, int64_t tiles,
                    Image source, Image output, int64_t cached_bytes) {
  Lookahead lookahead;
  const int64_t bytes =
      sweep.all(&Axis::inputs).product() * source.pixel_bytes + sweep.pixels() * output.pixel_bytes;
  if (index + 1 < boxes.count() && bytes > cached_bytes) {
    const Boxes::Box next = boxes.at(index + 1);
    source.fetch(boxes.source_span(next), tiles, lookahead);
    if (sweep.axes.back().output_stride == 1) {
      const int64_t first = sweep.first_output + dot(next.start, sweep.all(&Axis::output_stride));
      output.fetch({first, first + next.shape.product()}, tiles, lookahead);
    }
  }
  return lookahead;
}

}  // namespace gpuops::cpu
