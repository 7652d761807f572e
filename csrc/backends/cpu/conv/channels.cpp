#include "backends/cpu/conv/channels.h"

namespace gpuops::cpu {

Channels::Channels(const Kernels& kernels, int64_t groups, int64_t depth, int64_t columns,
                   int64_t element_bytes, Narrow narrow)
    : kernels_(kernels),
      groups_(groups),
      depth_(depth),
      columns_(columns),
      element_bytes_(element_bytes),
      narrow_(narrow) {
  const auto add = [&](const Panel& panel, int64_t group, int64_t panel_depth) {
    panels_.push_back({panel, group, source_elements(group * depth), panel_depth,
                       panels_.empty() ? 0 : packed_width()});
  };
  if (is_depthwise()) {
    for (const Panel& panel : make_panels(kernels, groups, element_bytes)) {
      add(panel, panel.first, 1);
    }
    return;
  }
  const int64_t lanes = kernels.vector_bytes / element_bytes;
  const int64_t most =
      narrow == Narrow::Merge ? std::max<int64_t>(lanes / std::max(columns, depth), 1) : 1;
  for (int64_t group = 0; group < groups; group += most) {
    const int64_t count = std::min(most, groups - group);
    for (const Panel& panel : make_panels(kernels, count * columns, element_bytes)) {
      add({group * columns + panel.first, panel.columns, panel.width}, group, count * depth);
    }
  }
}

int64_t Channels::fewest_slabs() const {
  constexpr int64_t kSlabBytes = 256;  // Of each pixel.
  return std::min(ceil_div(sources() * element_bytes_, kSlabBytes),
                  std::min<int64_t>(groups_, std::ssize(panels_)));
}

std::span<const Channels::GroupPanel> Channels::slab(int64_t slabs, int64_t index) const {
  const Range range = split(std::ssize(panels_), slabs, index);
  return std::span(panels_).subspan(range.begin, range.size());
}

Range Channels::sources_of(std::span<const GroupPanel> slab) const {
  return {slab.front().source,
          slab.back().source +
              (is_depthwise() ? source_elements(slab.back().columns) : slab.back().depth)};
}

int64_t Channels::staged_pitch(int64_t slabs) const {
  int64_t widest = 0;
  for (int64_t index = 0; index < slabs; ++index) {
    widest = std::max(widest, sources_of(slab(slabs, index)).size());
  }
  return is_depthwise() ? round_up(widest, source_elements(kernels_.vector_bytes / element_bytes_))
                        : widest;
}

}  // namespace gpuops::cpu
