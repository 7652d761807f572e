// Process-wide state that plans depend on.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpuops {

// Part of every plan key.
inline std::atomic<int64_t> plan_generation{0};

// To be called after a change to anything that planning reads, such as the thread count.
inline void invalidate_plans() {
  ++plan_generation;
}

// Lets NVIDIA GPUs round float32 to TF32 in convolutions, recurrent layers and matrix products.
inline std::atomic<bool> tf32_allowed{false};

// Makes every op that has a portable lowering use it. This is how lowerings are tested.
inline std::atomic<bool> lowering_forced{false};

}  // namespace gpuops
