#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "backends/cpu/threads.h"

namespace gpuops::cpu {

// Which samples run at which step, and their rows.
class Schedule {
 public:
  Schedule(const int64_t* lengths, int64_t batch) : lengths_(lengths), order_(batch), starts_{0} {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(),
                             [&](int64_t sample) { return lengths[sample]; });
    for (int64_t step = 0, running = batch; step < length(0); ++step) {
      while (length(running - 1) <= step) {
        --running;
      }
      starts_.push_back(starts_.back() + running);
    }
  }

  int64_t steps() const { return std::ssize(starts_) - 1; }
  int64_t rows() const { return starts_.back(); }
  // A rank is a place in the sorted batch.
  int64_t sample(int64_t rank) const { return order_[rank]; }
  int64_t length(int64_t rank) const { return lengths_[order_[rank]]; }
  int64_t row(int64_t step, int64_t rank) const { return starts_[step] + rank; }

  // Those of `ranks` that run at `step`, which may lie outside the sequence.
  Range running(int64_t step, Range ranks) const {
    const int64_t count = step >= 0 && step < steps() ? starts_[step + 1] - starts_[step] : 0;
    return {ranks.begin, std::clamp(count, ranks.begin, ranks.end)};
  }

  // Part `index` of the ranks, cut into parts of about equal work.
  Range share(int64_t parts, int64_t index) const {
    const auto boundary = [&](int64_t part) {
      int64_t rank = 0;
      for (int64_t done = 0;
           rank < std::ssize(order_) && (2 * done + length(rank)) * parts <= 2 * rows() * part;
           ++rank) {
        done += length(rank);
      }
      return rank;
    };
    return {index == 0 ? 0 : boundary(index), boundary(index + 1)};
  }

 private:
  const int64_t* lengths_;
  std::vector<int64_t> order_;
  std::vector<int64_t> starts_;
};

}  // namespace gpuops::cpu
