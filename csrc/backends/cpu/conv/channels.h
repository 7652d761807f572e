// How a convolution's channels are cut into panels, and its weights packed for them.
#pragma once

#include "backends/cpu/gemm.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {

// Weights as a sweep sees them. `column_stride` moves to the next output channel within a group,
// and `depth_stride` to the next source channel.
template <class T>
struct Weights {
  const T* data;
  int64_t group_stride;
  int64_t column_stride;
  int64_t depth_stride;
  int64_t tap_stride;
};

class Channels {
 public:
  struct GroupPanel : Panel {  // `first` counts all output channels.
    int64_t group;
    int64_t source;  // The first source channel that it reads.
    int64_t packed;  // The widths of the panels before it.
  };

  // Each group has `depth` source channels and `columns` output channels.
  Channels(const Kernels& kernels, int64_t groups, int64_t depth, int64_t columns,
           int64_t element_bytes, bool is_depthwise);

  // Whether panels span groups, for the micro-kernel's diagonal form.
  bool is_depthwise() const { return is_depthwise_; }
  int64_t groups() const { return groups_; }
  int64_t depth() const { return depth_; }
  int64_t sources() const { return groups_ * depth_; }
  int64_t outputs() const { return groups_ * columns_; }
  int64_t packed_width() const { return panels_.back().packed + panels_.back().width; }
  const std::vector<GroupPanel>& panels() const { return panels_; }

  // A slab is a run of panels that one task computes from one staged box.
  int64_t fewest_slabs() const;
  std::span<const GroupPanel> slab(int64_t slabs, int64_t index) const;
  Range sources_of(std::span<const GroupPanel> slab) const;
  // The pitch of a staged pixel that suits any of that many slabs.
  int64_t staged_pitch(int64_t slabs) const;

  // Packs some source channels of one panel as [tap][depth][width].
  template <class T>
  void pack(const Weights<T>& weights, const GroupPanel& panel, int64_t taps, Range depth,
            T* destination) const;
  // Packs all panels, one after another.
  template <class T>
  Memory pack_all(const Weights<T>& weights, int64_t taps) const;

 private:
  const Kernels& kernels_;
  int64_t groups_;
  int64_t depth_;
  int64_t columns_;
  int64_t element_bytes_;
  bool is_depthwise_;
  std::vector<GroupPanel> panels_;
};

template <class T>
void Channels::pack(const Weights<T>& weights, const GroupPanel& panel, int64_t taps, Range depth,
                    T* destination) const {
  const T* source = weights.data + panel.group * weights.group_stride +
                    depth.begin * weights.depth_stride +
                    (panel.first - panel.group * columns_) * weights.column_stride;
  const int64_t column_stride = is_depthwise_ ? weights.group_stride : weights.column_stride;
  const Panel columns{0, panel.columns, panel.width};
  const int64_t tap_size = depth.size() * panel.width;
  // The inner loop follows whichever of taps and depth is contiguous in the weights.
  if (taps > 1 && weights.tap_stride == 1) {
    for (int64_t index = 0; index < depth.size(); ++index) {
      pack_panel<T>(kernels_, {source + index * weights.depth_stride, 1, column_stride},
                    {destination + index * panel.width, tap_size}, taps, columns);
    }
  } else {
    for (int64_t tap = 0; tap < taps; ++tap) {
      pack_panel<T>(kernels_,
                    {source + tap * weights.tap_stride, weights.depth_stride, column_stride},
                    {destination + tap * tap_size, panel.width}, depth.size(), columns);
    }
  }
}

template <class T>
Memory Channels::pack_all(const Weights<T>& weights, int64_t taps) const {
  const int64_t rows = taps * depth_;
  Memory packed(rows * packed_width() * element_bytes_);
  parallel_ranges(std::ssize(panels_), double(rows * packed_width()) / 2, [&](Range range) {
    for (const GroupPanel& panel : std::span(panels_).subspan(range.begin, range.size())) {
      pack(weights, panel, taps, {0, depth_}, packed.data<T>() + panel.packed * rows);
    }
  });
  return packed;
}

}  // namespace gpuops::cpu
