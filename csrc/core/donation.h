#pragma once

#include <span>

#include "core/tensor.h"

namespace gpuops {

// Marks those of the `offered` inputs that a plan can safely write its results over: dense and
// writable ones on the CPU, whose memory no other input shares.
void accept_donations(Tensors& inputs, std::span<const size_t> offered);

// Lives on a thread from when its plan first writes to a donated input until the plan is done. An
// interrupt has to wait for that, or it would leave half of a model updated.
struct Overwriting {
  Overwriting() { is_under_way = true; }
  Overwriting(const Overwriting&) = delete;
  ~Overwriting() { is_under_way = false; }

  static inline thread_local bool is_under_way = false;
};

}  // namespace gpuops
