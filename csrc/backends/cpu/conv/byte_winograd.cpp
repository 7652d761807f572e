// 8-bit convolution by F(2x2, 3x3) or F(4x4, 3x3), on 16-bit pairs.
//
// The weights' transform is scaled until it is whole, and the sums come out 4 or 64 * 9 times too
// large. On the way they may wrap, so it is exact as long as 4 or 64 times the true sum fits.
#include <atomic>

#include "backends/cpu/conv/bytes.h"
#include "backends/cpu/conv/channels.h"
#include "backends/cpu/conv/tiles.h"

namespace gpuops::cpu {
namespace {

constexpr WinogradVariant kSmall{2, 0};
constexpr WinogradVariant kLarge{2, 1};  // Only symmetric weights stay within 16 bits.
constexpr int64_t kTaps = 9;
constexpr int64_t kMostChannels = INT32_MAX / (4 * kTaps * 255 * 255);

// Whether 64 times their sum with any inputs fits. Those span at most 255, and 0 is among them.
bool spare_six_bits(WeightTotals totals) {
  return (totals.sizes + std::abs(totals.values)) / 2 <= INT32_MAX / 64 / 255;
}

class WinogradKernel final : public ByteKernel {
 public:
  WinogradKernel(const Kernels& kernels, WinogradVariant variant, const Sweep& sweep,
                 const Dims& w_shape)
      : kernels_(kernels),
        variant_(variant),
        points_(variant.points()),
        tiles_(variant, sweep),
        depth_(w_shape[1]),
        bundle_(4 * kernels.lanes<int32_t>()),
        channels_(kernels, 1, ceil_div(depth_, 2), round_up(w_shape[0], bundle_), sizeof(int32_t),
                  Channels::Narrow::Waste),
        outputs_(w_shape[0]),
        pitch_(friendly_pitch(channels_.depth(), sizeof(int32_t))) {}

  const char* name() const override {
    return variant_.shape == kLarge.shape ? "Winograd's 4x4 tiles on exact 16-bit pairs"
                                          : "Winograd on exact 16-bit pairs";
  }

  Packed pack(Bytes w, std::span<const uint8_t> zero_points) const override {
    const int64_t row = 2 * channels_.depth();
    const int64_t size = points_ * row;
    const Scratch<int16_t> points(channels_.outputs() * size);
    std::fill_n(points.data() + outputs_ * size, (channels_.outputs() - outputs_) * size,
                int16_t{0});
    std::atomic<bool> is_exact = true;
    parallel_ranges(outputs_, double(outputs_ * size) / 4, [&](Range outputs) {
      std::vector<int16_t> taps(kTaps * row);
      for (int64_t output = outputs.begin; output < outputs.end && is_exact; ++output) {
        kernels_.quantized.widen[1]({w.data + output * kTaps * depth_, taps.data(), depth_, w.flip,
                                     zero_points[output], kTaps, depth_, row});
        const WeightTotals totals = kernels_.quantized.enter_weights[variant_.shape](
            taps.data(), points.data() + output * size, row);
        if (variant_.shape == kLarge.shape && !spare_six_bits(totals)) {
          is_exact = false;
        }
      }
    });
    if (!is_exact) {
      return {};
    }
    const auto* words = reinterpret_cast<const int32_t*>(points.data());
    return {channels_.pack_all<int32_t>({words, 0, size / 2, 1, row / 2}, points_)};
  }

  void run(Bytes x, int32_t zero_point, const Packed& weights, Output output) const override {
    // Padded to whole bundles.
    std::vector<int32_t> bias(channels_.outputs());
    std::vector<float> multipliers(channels_.outputs());
    std::copy_n(output.bias, outputs_, bias.begin());
    std::copy_n(output.requantization.multipliers, outputs_, multipliers.begin());

    const int64_t bundles = channels_.outputs() / bundle_;
    const double work =
        double(tiles_.count()) * double(points_ * (channels_.depth() + 8) * 4 * bundles);
    const int64_t threads = threads_for(work);
    // A block's inputs stay in the second-level cache while the weights stream past.
    const int64_t wanted = std::clamp<int64_t>((128 << 10) / (points_ * pitch_ * 4), 30, 96);
    const int64_t blocks = ceil_div(tiles_.count(), wanted);
    const int64_t most_tiles = round_up(ceil_div(tiles_.count(), blocks), 6);
    const int64_t slabs = std::min(blocks >= 4 * threads ? 1 : threads, bundles);

    parallel_ranges(blocks * slabs, work, [&](Range tasks) {
      const Block inputs(points_, most_tiles, pitch_);
      const Block sums(points_, most_tiles, bundle_);
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t first = std::min(task % blocks * most_tiles, tiles_.count());
        const Range tiles{first, std::min(first + most_tiles, tiles_.count())};
        const Tiles::Order order = tiles_.order(tiles);
        tiles_.for_each_source(tiles, 0, x.data, depth_, [&](int64_t tile, const auto& cells) {
          kernels_.quantized.enter_tile[variant_.shape](
              {inputs.holding(cells, order.rows[tile], depth_), x.flip,
               static_cast<int16_t>(zero_point)});
        });
        const Range slab = split(bundles, slabs, task / blocks);
        for (int64_t start = slab.begin * bundle_; start < slab.end * bundle_; start += bundle_) {
          const int64_t columns = std::min(bundle_, outputs_ - start);
          multiply(inputs, order, weights, {start, start + columns}, sums);
          Requantization how = output.requantization;
          how.multipliers = &multipliers[start];
          tiles_.for_each_output(
              tiles, output.y + start, outputs_, [&](int64_t tile, const auto& cells) {
                kernels_.quantized.leave_tile[variant_.shape](
                    {sums.holding(cells, order.rows[tile], columns), 0, 0, &bias[start], how});
              });
        }
      }
    });
  }

 private:
  // A matrix of words for each point, with a row for each tile.
  struct Block {
    Block(int64_t points, int64_t rows, int64_t pitch)
        : pitch(pitch),
          point_stride(friendly_pitch(rows * pitch, sizeof(int32_t))),
          words(points * point_stride) {}

    uint8_t* at(int64_t point, int64_t row, int64_t column) const {
      return reinterpret_cast<uint8_t*>(words.data() + point * point_stride + row * pitch + column);
    }

    WinogradTile<uint8_t> holding(WinogradTile<uint8_t> tile, int64_t row, int64_t channels) const {
      tile.transformed = at(0, row, 0);
      tile.point_stride = 4 * point_stride;
      tile.channels = channels;
      return tile;
    }

    int64_t pitch;
    int64_t point_stride;
    Scratch<int32_t> words;
  };

  void multiply(const Block& inputs, const Tiles::Order& order, const Packed& weights,
                Range columns, const Block& sums) const {
    const int64_t depth = channels_.depth();
    const int64_t width = channels_.panels()[0].width;
    for (int64_t point = 0; point < points_; ++point) {
      const Range rows = order.rows_at(point);
      for (int64_t first = columns.begin; first < columns.end; first += width) {
        kernels_.quantized.multiply_pairs(
            {.rows = rows.size(),
             .columns = std::min(width, columns.end - first),
             .depth = depth,
             .a = inputs.words.data() + point * inputs.point_stride + rows.begin * inputs.pitch,
             .a_rows = {.step = inputs.pitch},
             .b = weights.words.data<int32_t>() + (first * points_ + point * width) * depth,
             .b_step = width,
             .c = sums.at(point, rows.begin, first - columns.begin),
             .c_rows = {.step = 4 * sums.pitch}});
      }
    }
  }

  const Kernels& kernels_;
  WinogradVariant variant_;
  int64_t points_;
  Tiles tiles_;
  int64_t depth_;
  int64_t bundle_;  // The output channels that leave Winograd's domain together.
  Channels channels_;
  int64_t outputs_;
  int64_t pitch_;
};

}  // namespace

std::shared_ptr<const ByteKernel> winograd_byte_kernel(const Kernels& kernels, const Sweep& sweep,
                                                       const Dims& w_shape, bool large_tiles) {
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kFewestTiles = 16;  // To pay for weights that are transformed at each call.
  const WinogradVariant variant = large_tiles ? kLarge : kSmall;
  if (!variant.applies_to(sweep) || sweep.taps() != kTaps || w_shape[1] < kFewestChannels ||
      w_shape[1] > kMostChannels || w_shape[0] < kFewestChannels / 2) {
    return nullptr;
  }
  const auto products = [&](WinogradVariant any) {
    return any.points() * any.grid(sweep).product();
  };
  const int64_t otherwise = large_tiles ? products(kSmall) : kTaps * sweep.pixels();
  return variant.grid(sweep).product() >= kFewestTiles && 4 * products(variant) < 3 * otherwise
             ? std::make_shared<WinogradKernel>(kernels, variant, sweep, w_shape)
             : nullptr;
}

}  // namespace gpuops::cpu
