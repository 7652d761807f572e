#include "backends/cpu/conv/tiles.h"

#include <numeric>

namespace gpuops::cpu {

using Axis = Sweep::Axis;

bool WinogradVariant::applies_to(const Sweep& sweep) const {
  return std::all_of(sweep.axes.end() - axes, sweep.axes.end(), [&](const Axis& axis) {
    return axis.stride == 1 && axis.taps == sizes().taps;
  });
}

Dims WinogradVariant::grid(const Sweep& sweep) const {
  Dims counts = sweep.all(&Axis::outputs);
  for (int index = Sweep::kAxes - axes; index < Sweep::kAxes; ++index) {
    // Whole runs of `dilation` interleaved tiles, and as many as start in what is left.
    const int64_t dilation = sweep.axes[index].dilation;
    const int64_t run = dilation * sizes().outputs;
    counts[index] = counts[index] / run * dilation + std::min(counts[index] % run, dilation);
  }
  return counts;
}

Tiles::Tiles(WinogradVariant variant, const Sweep& sweep)
    : variant_(variant), sweep_(sweep), grid_(variant.grid(sweep)) {
  const Dims source_strides = row_major_strides(sweep.all(&Axis::inputs));
  Dims outer_taps;
  for (int index = 0; index < Sweep::kAxes; ++index) {
    const Axis& axis = sweep.axes[index];
    const bool is_tiled = index >= Sweep::kAxes - variant.axes;
    const int64_t step = is_tiled ? axis.dilation : 1;
    const int64_t outputs = is_tiled ? variant.sizes().outputs : 1;
    const auto clip = [&](int64_t start, int64_t cells, int64_t size, int64_t stride) {
      const int64_t first = std::min(ceil_div(std::max<int64_t>(-start, 0), step), cells);
      const int64_t end =
          std::clamp(ceil_div(std::max<int64_t>(size - start, 0), step), first, cells);
      return Span{first < end ? (start + first * step) * stride : 0, int(first), int(end)};
    };
    // The outputs that whole tiles would have too many are taken from the last, one from each.
    const int64_t first_short =
        grid_[index] -
        (step > 1 ? 0 : std::min(grid_[index] * outputs - axis.outputs, grid_[index]));
    outer_taps.push_back(is_tiled ? 1 : axis.taps);
    for (int64_t tap = 0; tap < outer_taps.back(); ++tap) {
      for (int64_t tile = 0; tile < grid_[index]; ++tile) {
        const int64_t output =
            tile / step * step * outputs + tile % step - std::max<int64_t>(tile - first_short, 0);
        sources_[index].push_back(clip(axis.input(output, tap),
                                       is_tiled ? variant.sizes().points() : 1, axis.inputs,
                                       source_strides[index]));
        if (tap == 0) {
          outputs_[index].push_back(
              clip(output, outputs - (tile >= first_short), axis.outputs, axis.output_stride));
        }
      }
    }
    source_steps_.push_back(step * source_strides[index]);
    output_steps_.push_back(step * axis.output_stride);
  }
  for (Span& image : outputs_[0]) {
    image.offset += sweep.first_output;
  }
  for_each_index(outer_taps, [&](const Dims& tap) { outer_taps_.push_back(tap); });
}

int64_t Tiles::first_tap(int64_t outer_tap) const {
  return sweep_.first_tap + dot(outer_taps_[outer_tap], sweep_.all(&Axis::tap_stride));
}

Tiles::Order Tiles::order(Range range) const {
  const int outputs = variant_.sizes().outputs;
  const auto kind_of = [&](int64_t tile) {
    const bool is_narrow = outputs_[3][tile % grid_[3]].end < outputs;
    const bool is_low = variant_.axes == 2 && outputs_[2][tile / grid_[3] % grid_[2]].end < outputs;
    return is_low ? 2 + is_narrow : 1 - is_narrow;
  };
  Order order{std::vector<int64_t>(range.size()), variant_};
  int64_t counts[4] = {};
  for (int64_t position = 0; position < range.size(); ++position) {
    ++counts[order.rows[position] = kind_of(range.begin + position)];
  }
  std::exclusive_scan(counts, counts + 4, order.ends, int64_t{0});
  for (int64_t& row : order.rows) {
    row = order.ends[row]++;
  }
  return order;
}

Range Tiles::Order::rows_at(int64_t point) const {
  const int last = variant.sizes().points() - 1;
  const int height = variant.axes == 2 ? last + 1 : 1;
  const bool needs_width = point / height == last;
  const bool needs_height = point % height == last;
  return {needs_width ? ends[0] : 0, ends[needs_height ? 1 : needs_width ? 2 : 3]};
}

Range Tiles::share_of(Range range, int64_t pixels) const {
  // Tiles advance through memory a whole row of them at a time.
  const int64_t unit = sweep_.axes[2].outputs > 1 ? grid_.back() : 1;
  const auto pixel = [&](int64_t tile) {
    return static_cast<int64_t>(double(pixels) * double(std::min(round_up(tile, unit), count())) /
                                double(count()));
  };
  return {pixel(range.begin), pixel(range.end)};
}

}  // namespace gpuops::cpu
