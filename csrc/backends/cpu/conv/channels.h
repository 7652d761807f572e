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
  // What a panel does when groups are narrower than a vector.
  enum class Narrow {
    Waste,          // Takes one group, and leaves lanes idle.
    Diagonal,       // Takes many groups of one channel, for the micro-kernel's diagonal form.
    DiagonalBytes,  // The same, where four source channels share an element.
    Merge,          // Takes a vector's worth, as one group with zeros among its weights.
  };

  struct GroupPanel : Panel {  // `first` counts all output channels.
    int64_t group;             // The first.
    int64_t source;            // The first source channel that it reads,
    int64_t depth;             // and how many each column sums over.
    int64_t packed;            // The widths of the panels before it.
  };

  // Each group has `depth` source channels and `columns` output channels.
  Channels(const Kernels& kernels, int64_t groups, int64_t depth, int64_t columns,
           int64_t element_bytes, Narrow narrow);

  bool is_depthwise() const {
    return narrow_ == Narrow::Diagonal || narrow_ == Narrow::DiagonalBytes;
  }
  int64_t groups() const { return groups_; }
  int64_t depth() const { return depth_; }
  int64_t sources() const { return source_elements(groups_ * depth_); }
  int64_t outputs() const { return groups_ * columns_; }
  int64_t panel_depth() const { return panels_.front().depth; }  // The largest.
  int64_t packed_width() const { return panels_.back().packed + panels_.back().width; }
  const std::vector<GroupPanel>& panels() const { return panels_; }

  // A slab is a run of panels that one task computes from one staged box.
  int64_t fewest_slabs() const;
  std::span<const GroupPanel> slab(int64_t slabs, int64_t index) const;
  Range sources_of(std::span<const GroupPanel> slab) const;
  // The pitch of a staged pixel that suits any of that many slabs.
  int64_t staged_pitch(int64_t slabs) const;

  // Packs part of one panel's depth as [tap][depth][width]. A merged panel is packed whole.
  template <class T>
  void pack(const Weights<T>& weights, const GroupPanel& panel, int64_t taps, Range depth,
            T* destination) const;
  // Packs all panels, one after another.
  template <class T>
  Memory pack_all(const Weights<T>& weights, int64_t taps) const;

 private:
  int64_t source_elements(int64_t channels) const {
    return narrow_ == Narrow::DiagonalBytes ? ceil_div(channels, 4) : channels;
  }

  const Kernels& kernels_;
  int64_t groups_;
  int64_t depth_;
  int64_t columns_;
  int64_t element_bytes_;
  Narrow narrow_;
  std::vector<GroupPanel> panels_;
};

template <class T>
void Channels::pack(const Weights<T>& weights, const GroupPanel& panel, int64_t taps, Range depth,
                    T* destination) const {
  const int64_t merged = panel.depth / depth_;
  const int64_t rows = depth.size() / merged;
  const int64_t columns = panel.columns / merged;
  const int64_t column_stride = is_depthwise() ? weights.group_stride : weights.column_stride;
  const int64_t tap_size = depth.size() * panel.width;
  if (columns < panel.width) {
    std::fill_n(destination, taps * tap_size, T(0));
  }
  for (int64_t group = 0; group < merged; ++group) {
    const T* from = weights.data + (panel.group + group) * weights.group_stride +
                    depth.begin * weights.depth_stride +
                    (panel.first - panel.group * columns_) * weights.column_stride;
    T* to = destination + group * (rows * panel.width + columns);
    // The inner loop follows whichever of taps and depth is contiguous in the weights.
    if (taps > 1 && weights.tap_stride == 1) {
      for (int64_t row = 0; row < rows; ++row) {
        copy_matrix<T>(kernels_, {from + row * weights.depth_stride, 1, column_stride},
                       {to + row * panel.width, tap_size}, taps, columns);
      }
    } else {
      for (int64_t tap = 0; tap < taps; ++tap) {
        copy_matrix<T>(kernels_,
                       {from + tap * weights.tap_stride, weights.depth_stride, column_stride},
                       {to + tap * tap_size, panel.width}, rows, columns);
      }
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
