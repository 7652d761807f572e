#pragma once

#include "core/tensor.h"

namespace gpuops {

// Marks those of the `offered` inputs that a plan can safely write its results over: dense and
// writable ones on the CPU, whose memory no other input shares.
void accept_donations(Tensors& inputs, std::span<const size_t> offered);

}  // namespace gpuops
