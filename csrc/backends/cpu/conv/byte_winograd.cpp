// 8-bit convolution by F(2x2, 3x3), with 16 products of 16-bit pairs in the place of 36.
//
// With its halves doubled, the weights' transform is whole, and the sums come out four times too
// large. On the way they may wrap, so it is exact as long as four times the true sum fits.
#include "backends/cpu/conv/bytes.h"
#include "backends/cpu/conv/channels.h"
#include "backends/cpu/conv/tiles.h"

namespace gpuops::cpu {
namespace {

constexpr WinogradVariant kVariant{2, 0};
constexpr int64_t kTaps = 9;
constexpr int64_t kPoints = 16;
constexpr int64_t kMostChannels = INT32_MAX / (4 * kTaps * 255 * 255);

// Takes three rows, `from_step` apart, to four.
void expand(const int16_t* from, int64_t from_step, int16_t* to, int64_t to_step, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    const int a = from[index], b = from[from_step + index], c = from[2 * from_step + index];
    to[index] = static_cast<int16_t>(2 * a);
    to[to_step + index] = static_cast<int16_t>(a + b + c);
    to[2 * to_step + index] = static_cast<int16_t>(a - b + c);
    to[3 * to_step + index] = static_cast<int16_t>(2 * c);
  }
}

class WinogradKernel final : public ByteKernel {
 public:
  WinogradKernel(const Kernels& kernels, const Sweep& sweep, const Dims& w_shape)
      : kernels_(kernels),
        tiles_(kVariant, sweep),
        depth_(w_shape[1]),
        bundle_(4 * kernels.lanes<int32_t>()),
        channels_(kernels, 1, ceil_div(depth_, 2), round_up(w_shape[0], bundle_), sizeof(int32_t),
                  Channels::Narrow::Waste),
        outputs_(w_shape[0]),
        pitch_(friendly_pitch(channels_.depth(), sizeof(int32_t))) {}

  const char* name() const override { return "Winograd on exact 16-bit pairs"; }

  Packed pack(Bytes w, std::span<const uint8_t> zero_points) const override {
    const int64_t row = 2 * channels_.depth();
    std::vector<int16_t> points(channels_.outputs() * kPoints * row);
    parallel_ranges(outputs_, double(points.size()), [&](Range outputs) {
      std::vector<int16_t> taps(kTaps * row);
      std::vector<int16_t> half(12 * row);
      for (int64_t output = outputs.begin; output < outputs.end; ++output) {
        kernels_.quantized.widen[1]({w.data + output * kTaps * depth_, taps.data(), depth_, w.flip,
                                     zero_points[output], kTaps, depth_, row});
        for (int64_t line = 0; line < 3; ++line) {
          expand(&taps[3 * line * row], row, &half[line * row], 3 * row, row);
        }
        for (int64_t line = 0; line < 4; ++line) {
          expand(&half[3 * line * row], row, &points[(output * kPoints + 4 * line) * row], row,
                 row);
        }
      }
    });
    const auto* words = reinterpret_cast<const int32_t*>(points.data());
    return {channels_.pack_all<int32_t>({words, 0, kPoints * row / 2, 1, row / 2}, kPoints)};
  }

  void run(Bytes x, int32_t zero_point, const Packed& weights, Output output) const override {
    // Padded to whole bundles.
    std::vector<int32_t> bias(channels_.outputs());
    std::vector<float> multipliers(channels_.outputs());
    std::copy_n(output.bias, outputs_, bias.begin());
    std::copy_n(output.requantization.multipliers, outputs_, multipliers.begin());

    const int64_t bundles = channels_.outputs() / bundle_;
    const double work =
        double(tiles_.count()) * double(kPoints * (channels_.depth() + 8) * 4 * bundles);
    const int64_t threads = threads_for(work);
    // A block's inputs stay in the second-level cache while the weights stream past.
    const int64_t wanted = std::clamp<int64_t>((128 << 10) / (kPoints * pitch_ * 4), 30, 96);
    const int64_t blocks = ceil_div(tiles_.count(), wanted);
    const int64_t most_tiles = round_up(ceil_div(tiles_.count(), blocks), 6);
    const int64_t slabs = std::min(blocks >= 4 * threads ? 1 : threads, bundles);

    parallel_ranges(blocks * slabs, work, [&](Range tasks) {
      const Block inputs(most_tiles, pitch_);
      const Block sums(most_tiles, bundle_);
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t first = std::min(task % blocks * most_tiles, tiles_.count());
        const Range tiles{first, std::min(first + most_tiles, tiles_.count())};
        tiles_.for_each_source(tiles, 0, x.data, depth_, [&](int64_t row, const auto& cells) {
          kernels_.quantized.enter_tile(
              {inputs.holding(cells, row, depth_), x.flip, static_cast<int16_t>(zero_point)});
        });
        const Range slab = split(bundles, slabs, task / blocks);
        for (int64_t start = slab.begin * bundle_; start < slab.end * bundle_; start += bundle_) {
          const int64_t columns = std::min(bundle_, outputs_ - start);
          multiply(inputs, tiles.size(), weights, {start, start + columns}, sums);
          Requantization how = output.requantization;
          how.multipliers = &multipliers[start];
          tiles_.for_each_output(
              tiles, output.y + start, outputs_, [&](int64_t row, const auto& cells) {
                kernels_.quantized.leave_tile(
                    {sums.holding(cells, row, columns), 0, 0, &bias[start], how});
              });
        }
      }
    });
  }

 private:
  // A matrix of words for each point, with a row for each tile.
  struct Block {
    Block(int64_t rows, int64_t pitch)
        : pitch(pitch),
          point_stride(friendly_pitch(rows * pitch, sizeof(int32_t))),
          words(kPoints * point_stride) {}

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

  void multiply(const Block& inputs, int64_t rows, const Packed& weights, Range columns,
                const Block& sums) const {
    const int64_t depth = channels_.depth();
    const int64_t width = channels_.panels()[0].width;
    for (int64_t point = 0; point < kPoints; ++point) {
      for (int64_t first = columns.begin; first < columns.end; first += width) {
        kernels_.quantized.multiply_pairs(
            {.rows = rows,
             .columns = std::min(width, columns.end - first),
             .depth = depth,
             .a = inputs.words.data() + point * inputs.point_stride,
             .a_rows = {.step = inputs.pitch},
             .b = weights.words.data<int32_t>() + (first * kPoints + point * width) * depth,
             .b_step = width,
             .c = sums.at(point, 0, first - columns.begin),
             .c_rows = {.step = 4 * sums.pitch}});
      }
    }
  }

  const Kernels& kernels_;
  Tiles tiles_;
  int64_t depth_;
  int64_t bundle_;  // The output channels that leave Winograd's domain together.
  Channels channels_;
  int64_t outputs_;
  int64_t pitch_;
};

}  // namespace

std::shared_ptr<const ByteKernel> winograd_byte_kernel(const Kernels& kernels, const Sweep& sweep,
                                                       const Dims& w_shape) {
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kFewestTiles = 16;  // To pay for weights that are transformed at each call.
  if (!kVariant.applies_to(sweep) || sweep.taps() != kTaps || w_shape[1] < kFewestChannels ||
      w_shape[1] > kMostChannels || w_shape[0] < kFewestChannels / 2) {
    return nullptr;
  }
  const int64_t tiles = kVariant.grid(sweep).product();
  return tiles >= kFewestTiles && 4 * kPoints * tiles < 3 * kTaps * sweep.pixels()
             ? std::make_shared<WinogradKernel>(kernels, sweep, w_shape)
             : nullptr;
}

}  // namespace gpuops::cpu
