// Depthwise convolution, and convolution in small groups, in all three directions.
//
// These do so little with each input that staging it would cost as much as the arithmetic. So they
// go line by line over the image where it lies, and the kernel leaves out the padding itself.
#pragma once

#include <functional>

#include "backends/cpu/conv/channels.h"
#include "backends/cpu/conv/sweep.h"

namespace gpuops::cpu {

// Each of the `groups` has `depth` source channels and `columns` output channels.
bool can_slide(std::span<const Sweep> sweeps, int64_t groups, int64_t depth, int64_t columns);

// What starting on the lines costs, in vector multiply-adds. It tells where lines are short.
double sliding_overhead(std::span<const Sweep> sweeps);

template <class T>
class Sliding {
 public:
  using Element = typename Stencil<T>::Element;
  // Gives a line of the source, counted through all samples. Those under one kernel stay valid.
  using Reader = std::function<const Element*(int64_t line)>;

  // `taps` counts all those of the weights, of which a sweep may use only some.
  Sliding(const Kernels& kernels, std::vector<Sweep> sweeps, int64_t groups, int64_t group,
          int64_t taps);

  // As [vector of channels][tap][member of the group][lane].
  Memory pack(const Weights<T>& weights) const
    requires std::is_floating_point_v<T>;
  // `job` brings y, the packed weights and the bias, and for integers their own members.
  void run(const Element* source, Stencil<T> job) const;
  // dw is [source channel in its group][tap][output channel].
  void filter_gradient(const T* x, const T* dy, T* dw) const
    requires std::is_floating_point_v<T>;

  // The part of either that belongs to one line of each sweep, in at most two dimensions, on this
  // thread. `job.y` is at `first_pixel`. A gradient is added to `job.w`, as packed weights lie.
  void run_line(int64_t sample, int64_t row, const Reader& source, Stencil<T> job,
                int64_t first_pixel, bool is_gradient) const;
  void unpack(const T* packed, T* dw) const
    requires std::is_floating_point_v<T>;

  int64_t packed_size() const { return vectors_ * taps_ * group_ * lanes_; }
  int64_t advances_of_line() const;  // Of the Lookahead.
  double work() const { return work_; }

 private:
  class Lines;

  int64_t first_channel(int64_t vector) const { return stencil_channel(vector, lanes_, channels_); }
  int grouping() const {
    return static_cast<int>(group_ == 1       ? Grouping::None
                            : group_ < lanes_ ? Grouping::Narrow
                                              : Grouping::Wide);
  }
  Lookahead look_at(int64_t piece, const Element* source, const Element* y) const;
  const Slide<T>* kernels_for(bool is_gradient) const;
  // Takes a piece of a line through all sweeps, whose outputs may interleave.
  void run_piece(const Dims& index, Lines& lines, Stencil<T> job, int64_t first_pixel,
                 const Slide<T>* kernels) const;
  void run_pieces(Range pieces, const Element* source, Stencil<T> job, bool is_gradient) const;

  const Kernels& kernels_;
  std::vector<Sweep> sweeps_;
  int64_t channels_;
  int64_t group_;
  int64_t taps_;
  int64_t lanes_;
  int64_t vectors_;
  int64_t piece_outputs_;
  Dims grid_;  // Of pieces.
  int64_t source_pixels_;
  int64_t output_pixels_ = 0;
  double work_ = 0;
};

}  // namespace gpuops::cpu
