// Max pooling, with vectors along the channels.
#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

template <class T>
void max_pool(const PoolRun<T>& job) {
  const PoolRun<T> run = job;  // A copy, which the stores below cannot be thought to change.
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for_each_vector<T>(run.channels, [&](int64_t channel, auto access) {
      const T* x = run.x + pixel * run.x_step + channel;
      Vector<T> best = access.load(x + run.taps[0]);
      for (int64_t tap = 1; tap < run.tap_count; ++tap) {
        best = maximum(best, access.load(x + run.taps[tap]));
      }
      access.store(run.y + pixel * run.y_step + channel, best);
    });
  }
}

template <class T>
void max_pool_grad(const PoolRun<T>& job) {
  const PoolRun<T> run = job;
  const Vector<T> zero(0);
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for_each_vector<T>(run.channels, [&](int64_t channel, auto access) {
      const Vector<T> best = access.load(run.y + pixel * run.y_step + channel);
      Vector<T> unclaimed = access.load(run.dy + pixel * run.y_step + channel);
      for (int64_t tap = 0; tap < run.tap_count; ++tap) {
        const int64_t offset = pixel * run.x_step + channel + run.taps[tap];
        const Vector<T> seen = access.load(run.x + offset);
        const auto wins = (seen == best) | (seen != seen);
        access.store(run.dx + offset,
                     access.load(run.dx + offset) + xsimd::select(wins, unclaimed, zero));
        unclaimed = xsimd::select(wins, zero, unclaimed);
      }
    });
  }
}

template <class T>
void add(FloatKernels<T>& kernels) {
  kernels.max_pool = max_pool<T>;
  kernels.max_pool_grad = max_pool_grad<T>;
}

}  // namespace

void add_pool(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
