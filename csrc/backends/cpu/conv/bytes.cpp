#include "backends/cpu/conv/bytes.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/conv/direct.h"
#include "backends/cpu/conv/sliding.h"

namespace gpuops::cpu {
namespace {

// What the dot products need taken off an unsigned byte.
int32_t quad_shift(const Kernels& kernels) {
  return kernels.quantized.quads_are_unsigned ? 0 : 128;
}

Multiply<int32_t> quads_of(const Kernels& kernels) {
  const QuantizedKernels& all = kernels.quantized;
  return all.multiply_quads ? all.multiply_quads : all.multiply_small_quads;
}

// The part of the input's zero point that the kernel leaves in its words.
class LeftOver {
 public:
  LeftOver(int32_t value, const int32_t* bias, std::span<const uint32_t> sums)
      : value_(static_cast<uint32_t>(value)), bias_(std::ssize(sums)) {
    for (size_t index = 0; index < sums.size(); ++index) {
      bias_.data()[index] =
          static_cast<int32_t>(static_cast<uint32_t>(bias[index]) - value_ * sums[index]);
    }
  }

  const int32_t* bias() const { return bias_.data(); }
  int32_t padding() const { return static_cast<int32_t>((value_ & 0xff) * 0x01010101u); }

 private:
  uint32_t value_;
  Scratch<int32_t> bias_;
};

// The implicit matrix product, for one kind of word. With one to a word, the layer is depthwise: it
// keeps its input as bytes, and has a word for each weight.
class WordKernel final : public ByteKernel {
 public:
  WordKernel(const Kernels& kernels, const Sweep& sweep, int64_t groups, const Dims& w_shape,
             int per_word, bool reads_in_place)
      : kernels_(kernels),
        per_word_(per_word),
        width_(sweep.axes.back()),
        pixel_bytes_(groups * w_shape[1]),
        // Few channels would leave words part empty, so all taps along the width go in one run.
        folds_(groups == 1 && width_.taps > width_.stride && width_.dilation == 1 &&
               w_shape[1] % per_word != 0 && w_shape[1] * width_.taps <= kLongestWindow),
        taps_(sweep.taps() / (folds_ ? width_.taps : 1)),
        depth_(w_shape[1] * (folds_ ? width_.taps : 1)),
        channels_(kernels, groups, ceil_div(depth_, per_word), w_shape[0] / groups, sizeof(int32_t),
                  per_word == 1 ? Channels::Narrow::DiagonalBytes : Channels::Narrow::Waste),
        sweep_(folds_ ? folded(sweep) : sweep, channels_, taps_, sizeof(int32_t),
               kernels.lanes<int32_t>(), !reads_in_place) {}

  const char* name() const override {
    constexpr const char* kNames[2][3] = {
        {"depthwise", "exact 16-bit pairs", "8-bit dot products"},
        {"", "exact 16-bit pairs along the width", "8-bit dot products along the width"}};
    return kNames[folds_][per_word_ / 2];
  }

  Packed pack(Bytes w, std::span<const uint8_t> zero_points) const override {
    const int64_t row = taps_ * channels_.depth();
    std::vector<int32_t> words(row * channels_.outputs());
    std::vector<uint32_t> sums(zero_points.size());
    for (int64_t output = 0; output < channels_.outputs(); ++output) {
      int32_t* own = &words[output * row];
      widen({w.data + output * taps_ * depth_, own, depth_, w.flip, zero_points[output], taps_,
             depth_, channels_.depth() * per_word_},
            per_word_);
      if (per_word_ == 4) {
        const auto* bytes = reinterpret_cast<const int8_t*>(own);
        sums[output] = std::accumulate(bytes, bytes + 4 * row, uint32_t{0});
      } else if (per_word_ == 1) {
        sums[output] = std::accumulate(own, own + row, uint32_t{0});
      }
    }
    const int64_t group_stride = channels_.outputs() / channels_.groups() * row;
    return {
        channels_.pack_all<int32_t>({words.data(), group_stride, row, 1, channels_.depth()}, taps_),
        sums};
  }

  void run(Bytes x, int32_t zero_point, const Packed& weights, Output output) const override {
    const int32_t shift = per_word_ == 2 ? zero_point : per_word_ == 4 ? quad_shift(kernels_) : 0;
    const LeftOver left_over(zero_point - shift, output.bias, weights.sums);
    const auto copy = [&](Range pixels, Range words, int32_t* to, int64_t pitch) {
      const Widen job{.source = x.data,
                      .destination = to,
                      .flip = x.flip,
                      .shift = shift,
                      .runs = pixels.size(),
                      .source_step = pixel_bytes_,
                      .destination_step = pitch * input_parts()};
      if (folds_) {
        stage_windows(job, pixels.begin, static_cast<uint8_t>(zero_point ^ x.flip));
      } else {
        stage_pixels(job, pixels.begin, words);
      }
    };
    const QuantizedKernels& kernels = kernels_.quantized;
    const Multiply<int32_t> kernel = per_word_ == 4   ? quads_of(kernels_)
                                     : per_word_ == 2 ? kernels.multiply_pairs
                                                      : kernels.multiply_diagonal;
    const Image image{x.data, pixel_bytes_ * (folds_ ? width_.stride : 1)};
    sweep_.run<int32_t>(
        kernel, {image, left_over.padding(), std::ref(copy)}, weights.words.data<int32_t>(),
        {.c = output.y, .bias = left_over.bias(), .requantization = output.requantization},
        output.proceed);
  }

 private:
  // Its pixels are the windows of the outputs along the width.
  static Sweep folded(Sweep sweep) {
    const int64_t outputs = sweep.axes.back().outputs;
    sweep.axes.back() = {outputs, outputs};
    sweep.make_dense();
    return sweep;
  }

  int input_parts() const { return per_word_ == 2 ? 2 : 4; }

  void widen(Widen job, int per_word) const {
    if (job.count == job.source_step && job.count == job.destination_step) {
      job.count *= std::exchange(job.runs, 1);
    }
    kernels_.quantized.widen[2 - std::countr_zero(unsigned(per_word))](job);
  }

  // What fills up a run's last word does not matter, because the weights have zeros there.
  void stage_pixels(const Widen& all, int64_t first_pixel, Range words) const {
    const auto stage = [&](int64_t first, int64_t count, int64_t word) {
      Widen job = all;
      job.source += first_pixel * pixel_bytes_ + first;
      job.destination = static_cast<int32_t*>(job.destination) + (word - words.begin);
      job.count = count;
      job.overfills = channels_.groups() == 1;
      widen(job, input_parts());
    };
    if (per_word_ == 1) {
      stage(4 * words.begin, std::min(4 * words.end, pixel_bytes_) - 4 * words.begin, words.begin);
    } else if (depth_ % per_word_ == 0) {
      stage(words.begin * per_word_, words.size() * per_word_, words.begin);
    } else {
      for (int64_t word = words.begin; word < words.end; word += channels_.depth()) {
        stage(word / channels_.depth() * depth_, depth_, word);
      }
    }
  }

  // The windows are those of one line. Each that reaches into the padding is pieced together.
  void stage_windows(const Widen& all, int64_t first_window, uint8_t padding) const {
    const uint8_t* line = all.source + first_window / width_.outputs * width_.inputs * pixel_bytes_;
    int64_t origin = width_.input(first_window % width_.outputs, 0);
    Widen job = all;
    job.count = depth_;
    job.source_step = width_.stride * pixel_bytes_;
    job.overfills = true;
    for (int64_t left = all.runs; left > 0; left -= job.runs) {
      const int64_t begin = std::clamp<int64_t>(-origin, 0, width_.taps);
      const int64_t end = std::clamp(width_.inputs - origin, begin, width_.taps);
      uint8_t window[kLongestWindow];
      if (end - begin == width_.taps) {
        job.source = line + origin * pixel_bytes_;
        job.runs = std::min(left, (width_.inputs - width_.taps - origin) / width_.stride + 1);
      } else {
        std::memset(window, padding, sizeof window);
        if (begin < end) {
          std::memcpy(window + begin * pixel_bytes_, line + (origin + begin) * pixel_bytes_,
                      (end - begin) * pixel_bytes_);
        }
        job.source = window;
        job.runs = 1;
      }
      widen(job, input_parts());
      job.destination = static_cast<int32_t*>(job.destination) + job.runs * channels_.depth();
      origin += job.runs * width_.stride;
    }
  }

  static constexpr int64_t kLongestWindow = 64;  // In bytes.

  const Kernels& kernels_;
  int per_word_;
  Sweep::Axis width_;
  int64_t pixel_bytes_;
  bool folds_;
  int64_t taps_;
  int64_t depth_;  // In bytes.
  Channels channels_;
  DirectSweep sweep_;
};

// A depthwise layer. A word holds one channel of kStencilLines lines.
class SlidingKernel final : public ByteKernel {
 public:
  SlidingKernel(const Kernels& kernels, const Sweep& sweep, int64_t channels)
      : kernels_(kernels),
        taps_(sweep.taps()),
        width_(sweep.axes.back().taps),
        words_(ceil_div(taps_ / width_, kStencilLines) * width_),
        sliding_(kernels, {sweep}, channels, 1, words_) {
    const int64_t lanes = kernels.lanes<int32_t>();
    for (int64_t block = 0; block < ceil_div(channels, 4 * lanes); ++block) {
      for (int64_t word = 0; word < 4 * lanes; ++word) {
        const int64_t channel = word % lanes / 4 * 16 + word / lanes * 4 + word % 4;
        order_.push_back(
            std::min(stencil_channel(block, 4 * lanes, channels) + channel, channels - 1));
      }
    }
  }

  const char* name() const override {
    return kernels_.quantized.stencil_words == 1 ? "sliding 8-bit dot products"
                                                 : "sliding 16-bit pairs";
  }

  Packed pack(Bytes w, std::span<const uint8_t> zero_points) const override {
    const int64_t block = kernels_.lanes<uint8_t>();
    const int64_t lanes = kernels_.lanes<int32_t>();
    const int64_t bytes = std::ssize(order_) * words_ * 4 * kernels_.quantized.stencil_words;
    Packed packed{Memory(bytes), std::vector<uint32_t>(zero_points.size())};
    std::memset(packed.words.data(), 0, bytes);
    for (int64_t index = 0; index < std::ssize(order_); ++index) {
      const int64_t channel = order_[index];
      packed.sums[channel] = 0;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const int64_t line = tap / width_;
        const int64_t word = index / block * words_ + line / kStencilLines * width_ + tap % width_;
        const int weight = (w.data[channel * taps_ + tap] ^ w.flip) - zero_points[channel];
        const int64_t place = word * block + index % block;
        if (kernels_.quantized.stencil_words == 1) {
          packed.words.data<int8_t>()[place * 4 + line % kStencilLines] =
              static_cast<int8_t>(weight);
        } else {
          const int64_t pair = (place / lanes * 2 + line % 2) * lanes + place % lanes;
          packed.words.data<int16_t>()[pair * 2 + line / 2 % 2] = static_cast<int16_t>(weight);
        }
        packed.sums[channel] += static_cast<uint32_t>(weight);
      }
    }
    return packed;
  }

  void run(Bytes x, int32_t zero_point, const Packed& weights, Output output) const override {
    const int32_t shift = quad_shift(kernels_);
    const LeftOver left_over(zero_point - shift, output.bias, weights.sums);
    const Scratch<int32_t> bias(std::ssize(order_));
    const Scratch<float> multipliers(std::ssize(order_));
    for (size_t index = 0; index < order_.size(); ++index) {
      bias.data()[index] = left_over.bias()[order_[index]];
      multipliers.data()[index] = output.requantization.multipliers[order_[index]];
    }
    output.requantization.multipliers = multipliers.data();
    sliding_.run(x.data, {.w = weights.words.data<int32_t>(),
                          .y = output.y,
                          .bias = bias.data(),
                          .flip = static_cast<uint8_t>(x.flip ^ shift),
                          .padding = left_over.padding(),
                          .requantization = output.requantization});
  }

 private:
  const Kernels& kernels_;
  int64_t taps_;
  int64_t width_;  // In taps.
  int64_t words_;  // For each channel.
  Sliding<int32_t> sliding_;
  std::vector<int64_t> order_;  // The channel of each word, as the kernel interleaves them.
};

}  // namespace

ByteKernels::ByteKernels(const Kernels& kernels, const Sweep& sweep, int64_t groups,
                         const Dims& w_shape, bool x_is_unsigned) {
  const bool is_depthwise = groups > 1 && w_shape[0] == groups && w_shape[1] == 1;
  general = groups == 1 ? winograd_byte_kernel(kernels, sweep, w_shape, false) : nullptr;
  const bool has_winograd = general != nullptr;
  if (!has_winograd) {
    general =
        std::make_shared<WordKernel>(kernels, sweep, groups, w_shape, is_depthwise ? 1 : 2, false);
  }
  usual = general;
  const bool has_quads = kernels.quantized.multiply_quads != nullptr;
  if (!is_depthwise && (has_quads || (quads_of(kernels) && !has_winograd))) {
    const bool is_native = x_is_unsigned == kernels.quantized.quads_are_unsigned;
    usual = std::make_shared<WordKernel>(kernels, sweep, groups, w_shape, 4,
                                         is_native && w_shape[1] % 4 == 0);
    needs_7_bits = !has_quads;
    further_condition = needs_7_bits ? " and they or x have 7 bits" : "";
  } else if (has_winograd) {
    const auto larger = winograd_byte_kernel(kernels, sweep, w_shape, true);
    usual = larger ? larger : general;
    further_condition = " and small enough in sum";
  } else if (is_depthwise && kernels.quantized.stencil_words > 0 &&
             // Only vectors of 64 bytes have masks.
             (kernels.vector_bytes != 32 || groups >= 32) && can_slide({&sweep, 1}, groups, 1, 1) &&
             sliding_overhead({&sweep, 1}) < double(sweep.pixels() * groups)) {
    usual = std::make_shared<SlidingKernel>(kernels, sweep, groups);
  }
}

}  // namespace gpuops::cpu
