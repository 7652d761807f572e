// All the gates of a recurrent cell in one pass, forward and backward.
#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

// One vector of units of one sample.
template <Cell Kind, class T, class Access>
struct Units {
  using V = Vector<T>;

  const CellStep<T>& step;
  Access access;
  int64_t offset;       // Into the arrays of one value for each unit.
  int64_t gate_offset;  // Into those of all gates.

  GPUOPS_INLINE V get(const T* array) const { return access.load(array + offset); }
  GPUOPS_INLINE void set(T* array, V value) const { access.store(array + offset, value); }

  GPUOPS_INLINE V gate(int64_t index) const {
    return access.load(step.gates + gate_offset + index * step.hidden);
  }

  GPUOPS_INLINE V set_gate(T* array, int64_t index, V value) const {
    access.store(array + gate_offset + index * step.hidden, value);
    return value;
  }

  GPUOPS_INLINE void forward() const {
    if constexpr (Kind == Cell::Lstm) {
      const V input = set_gate(step.gates, 0, sigmoid(gate(0)));
      const V forget = set_gate(step.gates, 1, sigmoid(gate(1)));
      const V candidate = set_gate(step.gates, 2, xsimd::tanh(gate(2)));
      const V output = set_gate(step.gates, 3, sigmoid(gate(3)));
      const V before = get(step.c);
      const V after = xsimd::fma(forget, before, input * candidate);
      const V squashed = xsimd::tanh(after);
      set(step.previous, before);
      set(step.c, after);
      set(step.extra, squashed);
      set(step.h, output * squashed);
    } else if constexpr (Kind == Cell::Gru) {
      const V reset = set_gate(step.gates, 0, sigmoid(gate(0)));
      const V update = set_gate(step.gates, 1, sigmoid(gate(1)));
      const V candidate =
          set_gate(step.gates, 2, xsimd::tanh(xsimd::fma(reset, get(step.extra), gate(2))));
      set(step.h, xsimd::fma(update, get(step.h) - candidate, candidate));
    } else {
      const V sum = gate(0);
      set(step.h,
          set_gate(step.gates, 0, Kind == Cell::Relu ? relu_grad(sum, sum) : xsimd::tanh(sum)));
    }
  }

  GPUOPS_INLINE void backward() const {
    const auto sigmoid_slope = [](V y) { return y * (T(1) - y); };
    const auto tanh_slope = [](V y) { return xsimd::fnma(y, y, V(1)); };
    const V dh = get(step.h);
    if constexpr (Kind == Cell::Lstm) {
      const V input = gate(0);
      const V forget = gate(1);
      const V candidate = gate(2);
      const V output = gate(3);
      const V squashed = get(step.extra);
      const V dc = xsimd::fma(dh * output, tanh_slope(squashed), get(step.c));
      set_gate(step.d_input, 0, dc * candidate * sigmoid_slope(input));
      set_gate(step.d_input, 1, dc * get(step.previous) * sigmoid_slope(forget));
      set_gate(step.d_input, 2, dc * input * tanh_slope(candidate));
      set_gate(step.d_input, 3, dh * squashed * sigmoid_slope(output));
      set(step.c, dc * forget);
    } else if constexpr (Kind == Cell::Gru) {
      const V reset = gate(0);
      const V update = gate(1);
      const V candidate = gate(2);
      const V d_candidate = dh * (T(1) - update) * tanh_slope(candidate);
      const V d_reset = d_candidate * get(step.extra) * sigmoid_slope(reset);
      const V d_update = dh * (get(step.previous) - candidate) * sigmoid_slope(update);
      set_gate(step.d_hidden, 0, set_gate(step.d_input, 0, d_reset));
      set_gate(step.d_hidden, 1, set_gate(step.d_input, 1, d_update));
      set_gate(step.d_hidden, 2, set_gate(step.d_input, 2, d_candidate) * reset);
      set(step.h, dh * update);
    } else {
      set_gate(step.d_input, 0,
               Kind == Cell::Relu ? relu_grad(gate(0), dh) : dh * tanh_slope(gate(0)));
    }
  }
};

template <Cell Kind, bool Forward, class T>
void run_cell(const CellStep<T>& job) {
  const CellStep<T> step = job;  // A copy, which the stores cannot be thought to change.
  for (int64_t row = 0; row < step.rows; ++row) {
    for_each_vector<T>(step.units, [&]<class Access>(int64_t unit, Access access) {
      const int64_t start = row * step.hidden;
      const Units<Kind, T, Access> units{step, access, start + unit,
                                         start * gate_count(Kind) + unit};
      if constexpr (Forward) {
        units.forward();
      } else {
        units.backward();
      }
    });
  }
}

template <class T>
void add(FloatKernels<T>& kernels) {
  for_each_constant<kCellCount>([&](auto index) {
    kernels.cell_forward[index()] = run_cell<static_cast<Cell>(index()), true, T>;
    kernels.cell_backward[index()] = run_cell<static_cast<Cell>(index()), false, T>;
  });
}

}  // namespace

void add_rnn(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
