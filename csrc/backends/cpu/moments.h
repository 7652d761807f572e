// Batch norm's statistics of a channels-last image, in one pass that needs no estimate of the mean
// beforehand. So they can be taken while a convolution writes the image.
#pragma once

#include "backends/cpu/planner.h"

namespace gpuops::cpu {

// x -> (mean, biased variance).
struct ChannelMoments final : Op {
  std::string_view name() const override { return "moments"; }
};

// Makes each batch norm of a large channels-last image lower to ChannelMoments.
Graph use_channel_moments(Graph graph, steps::InputLayouts inputs, const steps::Orders& orders);

// The moments of the pixels that one task has seen.
template <class T>
class Moments {
 public:
  Moments(const Kernels& kernels, int64_t channels) : kernels_(&kernels), channels_(channels) {}

  void add(const T* pixels, int64_t count);
  static void combine(std::span<Moments> parts, T* mean, T* variance);

 private:
  struct Summary {
    double mean;
    double squares;  // Of the distances from it.
  };

  void settle();
  // `summary_of(channel)` describes `count` more pixels.
  template <class SummaryOf>
  void merge(int64_t count, SummaryOf summary_of);

  const Kernels* kernels_;
  int64_t channels_;
  int64_t settled_ = 0;  // The pixels in `summaries_`.
  int64_t pending_ = 0;  // And those in `sums_`.
  int64_t most_pending_ = 0;
  std::vector<Summary> summaries_;
  std::vector<T> sums_;  // As `add_moments` takes them.
};

}  // namespace gpuops::cpu
