// Max pooling, with vectors along the channels.
#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

// A tap's number travels in a float's bits, since as a float32 it would be exact only up to 2^24.
template <class T>
using Taps = Vector<xsimd::as_integer_t<T>>;

template <class T>
GPUOPS_INLINE Taps<T> tap_number(int64_t tap) {
  return Taps<T>(static_cast<xsimd::as_integer_t<T>>(tap));
}

template <class T>
struct Winner {
  Vector<T> value;
  Vector<T> tap;
};

// The first cell that holds the maximum, or else the first NaN.
template <class T, class Access>
GPUOPS_INLINE Winner<T> find_winner(const PoolRun<T>& run, const T* x, Access access) {
  Winner<T> best{access.load(x + run.taps[0]), Vector<T>(0)};
  for (int64_t tap = 1; tap < run.tap_count; ++tap) {
    const Vector<T> seen = access.load(x + run.taps[tap]);
    const auto stays = (seen <= best.value) | (best.value != best.value);
    best = {xsimd::select(stays, best.value, seen),
            xsimd::select(stays, best.tap, xsimd::bitwise_cast<T>(tap_number<T>(tap)))};
  }
  return best;
}

template <class T>
void max_pool(const PoolRun<T>& job) {
  const PoolRun<T> run = job;  // A copy, which the stores below cannot be thought to change.
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for_each_vector<T>(run.channels, [&](int64_t channel, auto access) {
      const Winner<T> best = find_winner(run, run.x + pixel * run.x_step + channel, access);
      access.store(run.y + pixel * run.channels + channel, best.value);
      if (run.choices) {
        access.store(run.choices + pixel * run.channels + channel, best.tap);
      }
    });
  }
}

template <class T>
void max_pool_grad(const PoolRun<T>& job) {
  const PoolRun<T> run = job;
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for_each_vector<T>(run.channels, [&](int64_t channel, auto access) {
      const int64_t input = pixel * run.x_step + channel;
      const int64_t output = pixel * run.channels + channel;
      const Vector<T> choice = run.choices ? access.load(run.choices + output)
                                           : find_winner(run, run.x + input, access).tap;
      const Vector<T> dy = access.load(run.y + output);
      for (int64_t tap = 0; tap < run.tap_count; ++tap) {
        T* dx = run.dx + input + run.taps[tap];
        const auto wins = xsimd::batch_bool_cast<T>(
            xsimd::bitwise_cast<xsimd::as_integer_t<T>>(choice) == tap_number<T>(tap));
        access.store(dx, access.load(dx) + xsimd::select(wins, dy, Vector<T>(0)));
      }
    });
  }
}

// Bytes have no masks, so the last vector overlaps the one before.
template <class T>
void max_pool_bytes(const PoolRun<T>& job) {
  using Bytes = xsimd::batch<T, NarrowArch>;
  const PoolRun<T> run = job;
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for (int64_t vector = 0; vector * kFewestPooledBytes < run.channels; ++vector) {
      const int64_t channel = stencil_channel(vector, kFewestPooledBytes, run.channels);
      const T* x = run.x + pixel * run.x_step + channel;
      Bytes best = Bytes::load_unaligned(x + run.taps[0]);
      for (int64_t tap = 1; tap < run.tap_count; ++tap) {
        best = xsimd::max(best, Bytes::load_unaligned(x + run.taps[tap]));
      }
      best.store_unaligned(run.y + pixel * run.channels + channel);
    }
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
  kernels.quantized.max_pool_uint8 = max_pool_bytes<uint8_t>;
  kernels.quantized.max_pool_int8 = max_pool_bytes<int8_t>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
