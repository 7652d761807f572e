#include "backends/cpu/conv/blocked.h"

#include <atomic>
#include <cmath>

namespace gpuops::cpu {
namespace {

using Axis = Sweep::Axis;

int64_t floor_div(int64_t value, int64_t divisor) {
  return value >= 0 ? value / divisor : -ceil_div(-value, divisor);
}

// A block of `strides` whole strides. Its cell p gets tap t from dy at (p + before - t * dilation)
// / stride.
Axis block_axis(const Axis& forward, int64_t strides) {
  const int64_t cells = strides * forward.stride;
  const int64_t first = -floor_div(forward.window(1) - 1 - forward.before, forward.stride);
  const int64_t last = floor_div(cells - 1 + forward.before, forward.stride);
  return {.inputs = forward.outputs,
          .outputs = ceil_div(forward.inputs, cells),
          .taps = last - first + 1,
          .stride = strides,
          .before = -first};
}

}  // namespace

PixelBlocks::PixelBlocks(const Sweep& forward, int64_t channels, int64_t lanes) {
  std::optional<PixelBlocks> best;
  for_each_index({1, 1, forward.axes[2].inputs > 1 ? 4 : 1, lanes}, [&](const Dims& extra) {
    cells = {};
    for (int axis = 0; axis < Sweep::kAxes; ++axis) {
      sweep.axes[axis] = block_axis(forward.axes[axis], 1 + extra[axis]);
      cells.push_back((1 + extra[axis]) * forward.axes[axis].stride);
    }
    if (!best || cost(channels, lanes) < best->cost(channels, lanes)) {
      best = *this;
    }
  });
  *this = *best;
  sweep.make_dense();
}

double PixelBlocks::cost(int64_t channels, int64_t lanes) const {
  double columns = double(channels);
  double total = 1;
  for (int axis = 0; axis < Sweep::kAxes; ++axis) {
    columns *= double(cells[axis]);
    total *= double(sweep.axes[axis].outputs) * double(sweep.axes[axis].taps);
  }
  return total * std::ceil(columns / double(lanes));
}

template <class T>
BlockedDataGradient<T>::BlockedDataGradient(const Kernels& kernels, const Sweep& forward,
                                            int64_t depth, int64_t channels)
    : kernels_(kernels),
      forward_(forward),
      channels_(channels),
      blocks_(forward, channels, kernels.lanes<T>()),
      block_channels_(kernels, 1, depth, blocks_.cells.product() * channels, sizeof(T),
                      Channels::Narrow::Waste),
      direct_(blocks_.sweep, block_channels_, blocks_.sweep.taps(), sizeof(T), kernels.lanes<T>(),
              false) {}

template <class T>
Memory BlockedDataGradient<T>::pack(const Weights<T>& weights) const {
  const int64_t depth = block_channels_.depth();
  const int64_t columns = block_channels_.outputs();
  std::vector<T> expanded(blocks_.sweep.taps() * depth * columns);
  int64_t column = 0;
  for_each_index(blocks_.cells, [&](const Dims& cell) {
    for_each_index(forward_.all(&Axis::taps), [&](const Dims& tap) {
      int64_t block_tap = 0;
      for (int index = 0; index < Sweep::kAxes; ++index) {
        const Axis& axis = forward_.axes[index];
        const int64_t position = cell[index] + axis.before - tap[index] * axis.dilation;
        if (position % axis.stride != 0) {
          return;
        }
        block_tap += (position / axis.stride + blocks_.sweep.axes[index].before) *
                     blocks_.sweep.axes[index].tap_stride;
      }
      const T* from = weights.data + dot(tap, forward_.all(&Axis::tap_stride)) * weights.tap_stride;
      copy_matrix<T>(kernels_, {from, weights.depth_stride, weights.column_stride},
                     {&expanded[block_tap * depth * columns + column], columns}, depth, channels_);
    });
    column += channels_;
  });
  return block_channels_.pack_all<T>({expanded.data(), 0, 1, columns, depth * columns},
                                     blocks_.sweep.taps());
}

template <class T>
bool BlockedDataGradient<T>::unblock(const T* blocked, T* dx) const {
  const Dims sizes = forward_.all(&Axis::inputs);
  const Dims lines = sizes.first(Sweep::kWidth);
  const int64_t columns = block_channels_.outputs();
  const int64_t run = blocks_.cells.back() * channels_;
  const int64_t length = sizes.back() * channels_;
  std::atomic<bool> is_finite = true;
  parallel_ranges(lines.product(), double(lines.product() * length) / 2, [&](Range range) {
    for (int64_t line = range.begin; line < range.end; ++line) {
      const Dims index = unravel(line, lines);
      int64_t block = 0;
      int64_t cell = 0;
      for (int axis = 0; axis < Sweep::kWidth; ++axis) {
        block += index[axis] / blocks_.cells[axis] * blocks_.sweep.axes[axis].output_stride;
        cell = cell * blocks_.cells[axis] + index[axis] % blocks_.cells[axis];
      }
      const Matrix<const T> from{blocked + block * columns + cell * run, columns};
      const Matrix<T> to{dx + line * length, run};
      copy_matrix(kernels_, from, to, length / run, run);
      copy_matrix(kernels_, from.from(length / run, 0), to.from(length / run, 0), 1, length % run);
    }
    if (!kernels_.all_finite(dx + range.begin * length, range.size() * length)) {
      is_finite = false;
    }
  });
  return is_finite;
}

template <class T>
bool BlockedDataGradient<T>::run(const T* dy, const Weights<T>& weights, const T* bias,
                                 T* dx) const {
  std::vector<T> block_bias(block_channels_.outputs());
  if (bias) {
    copy_matrix<T>(kernels_, {bias, 0}, {block_bias.data(), channels_}, blocks_.cells.product(),
                   channels_);
  }
  const Scratch<T> blocked(blocks_.sweep.pixels() * block_channels_.outputs());
  direct_.run<T>(kernels_.of<T>().multiply, plain_source(kernels_, dy, block_channels_.sources()),
                 pack(weights).template data<T>(),
                 {.c = blocked.data(), .bias = block_bias.data()});
  if (unblock(blocked.data(), dx)) {
    return true;
  }
  // The direct kernels take over, and leave alone the cells that no tap reaches.
  copy_matrix<T>(kernels_, {block_bias.data(), 0}, {dx, channels_},
                 forward_.all(&Axis::inputs).product(), channels_);
  return false;
}

template class BlockedDataGradient<float>;
template class BlockedDataGradient<double>;

}  // namespace gpuops::cpu
