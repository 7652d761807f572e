#include "backends/cpu/conv/channels.h"

namespace gpuops::cpu {

Channels::Channels(const Kernels& kernels, int64_t groups, int64_t depth, int64_t columns,
                   int64_t element_bytes, bool is_depthwise)
    : kernels_(kernels),
      groups_(groups),
      depth_(depth),
      columns_(columns),
      element_bytes_(element_bytes),
      is_depthwise_(is_depthwise) {
  const auto add = [&](const Panel& panel, int64_t group) {
    panels_.push_back({panel, group, group * depth, panels_.empty() ? 0 : packed_width()});
  };
  const std::vector<Panel> panels =
      make_panels(kernels, is_depthwise ? groups : columns, element_bytes);
  for (int64_t group = 0; group < (is_depthwise ? 1 : groups); ++group) {
    for (const Panel& panel : panels) {
      add({group * columns + panel.first, panel.columns, panel.width},
          is_depthwise ? panel.first : group);
    }
  }
}

int64_t Channels::fewest_slabs() const {
  constexpr int64_t kSlabBytes = 256;  // Of each pixel.
  return std::min(ceil_div(sources() * element_bytes_, kSlabBytes),
                  std::min(groups_, std::ssize(panels_)));
}

std::span<const Channels::GroupPanel> Channels::slab(int64_t slabs, int64_t index) const {
  const Range range = split(std::ssize(panels_), slabs, index);
  return std::span(panels_).subspan(range.begin, range.size());
}

Range Channels::sources_of(std::span<const GroupPanel> slab) const {
  return {slab.front().source, slab.back().source + (is_depthwise_ ? slab.back().columns : depth_)};
}

int64_t Channels::staged_pitch(int64_t slabs) const {
  int64_t widest = 0;
  for (int64_t index = 0; index < slabs; ++index) {
    widest = std::max(widest, sources_of(slab(slabs, index)).size());
  }
  return is_depthwise_ ? round_up(widest, kernels_.vector_bytes / element_bytes_) : widest;
}

}  // namespace gpuops::cpu
