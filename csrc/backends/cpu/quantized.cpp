// 8-bit convolution, through the same sweeps as floats.
//
// The micro-kernel sees 32-bit words. With dot-product instructions and symmetric weights a word is
// four bytes, and the input's zero point is corrected for through the bias. Otherwise both zero
// points are subtracted as the bytes are widened to 16 bits, two to a word. A depthwise layer
// keeps its input as bytes and has one weight to a word.
#include "ops/quantized.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/conv/direct.h"
#include "backends/cpu/nodes.h"

namespace gpuops::cpu {
namespace {

using Op = ops::QuantizedConv;

// XOR with this turns a byte into its distance from its type's lowest value.
uint8_t flip_of(DType dtype) {
  return dtype == DType::Int8 ? 0x80 : 0;
}

struct PackedWeights {
  Memory words;
  std::vector<uint32_t> sums;  // By output channel.
};

// The convolution for one kind of word.
class WordKernel {
 public:
  WordKernel(const Kernels& kernels, const Sweep& sweep, int64_t groups, const Dims& w_shape,
             int per_word, bool reads_in_place)
      : kernels_(kernels),
        per_word_(per_word),
        taps_(sweep.taps()),
        depth_(w_shape[1]),
        channels_(kernels, groups, ceil_div(depth_, per_word), w_shape[0] / groups, sizeof(int32_t),
                  per_word == 1 ? Channels::Narrow::DiagonalBytes : Channels::Narrow::Waste),
        sweep_(sweep, channels_, taps_, sizeof(int32_t), kernels.lanes<int32_t>(),
               !reads_in_place) {}

  // `w` is channels-last. `zero_points` are flipped.
  PackedWeights pack(const uint8_t* w, uint8_t flip, std::span<const uint8_t> zero_points) const {
    const int64_t row = taps_ * channels_.depth();
    std::vector<int32_t> words(row * channels_.outputs());
    std::vector<uint32_t> sums(zero_points.size());
    for (int64_t output = 0; output < channels_.outputs(); ++output) {
      int32_t* own = &words[output * row];
      widen_runs({w + output * taps_ * depth_, own, depth_, flip, zero_points[output]}, per_word_,
                 taps_, depth_, channels_.depth());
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

  // `zero_point` is flipped. `output.bias` is the user's.
  void run(const uint8_t* x, uint8_t flip, int32_t zero_point, const PackedWeights& weights,
           Product<int32_t> output) const {
    const QuantizedKernels& kernels = kernels_.quantized;
    const int32_t shift = per_word_ == 2                                 ? zero_point
                          : per_word_ == 1 || kernels.quads_are_unsigned ? 0
                                                                         : 128;
    const auto left_over = static_cast<uint32_t>(zero_point - shift);
    const Scratch<int32_t> bias(channels_.outputs());
    for (int64_t index = 0; index < channels_.outputs(); ++index) {
      bias.data()[index] = static_cast<int32_t>(static_cast<uint32_t>(output.bias[index]) -
                                                left_over * weights.sums[index]);
    }
    output.bias = bias.data();

    const int64_t words = channels_.depth();
    const int64_t groups = channels_.groups();
    const auto copy = [&](Range pixels, Range some, int32_t* to, int64_t pitch) {
      const uint8_t* from = x + pixels.begin * groups * depth_;
      const auto widen = [&](int64_t first, int64_t count, int32_t* destination) {
        widen_runs({.source = from + first,
                    .destination = destination,
                    .count = count,
                    .flip = flip,
                    .shift = shift,
                    .overfills = true},
                   per_word_ == 2 ? 2 : 4, pixels.size(), groups * depth_, pitch);
      };
      if (per_word_ == 1) {
        widen(4 * some.begin, std::min(4 * some.end, groups) - 4 * some.begin, to);
      } else if (depth_ % per_word_ == 0) {
        widen(some.begin * per_word_, some.size() * per_word_, to);
      } else {
        for (int64_t word = some.begin; word < some.end; word += words) {
          widen(word / words * depth_, depth_, to + word - some.begin);
        }
      }
    };
    const auto padding = static_cast<int32_t>((left_over & 0xff) * 0x01010101u);
    const Multiply<int32_t> kernel = per_word_ == 4   ? kernels.multiply_quads
                                     : per_word_ == 2 ? kernels.multiply_pairs
                                                      : kernels.multiply_diagonal;
    sweep_.run<int32_t>(kernel, {{x, groups * depth_}, padding, std::ref(copy)},
                        weights.words.data<int32_t>(), output);
  }

  int per_word() const { return per_word_; }

 private:
  // Widens `runs` runs like `first`. What fills up a run's last word does not matter in the input,
  // because the weights have zeros there.
  void widen_runs(Widen first, int per_word, int64_t runs, int64_t source_step,
                  int64_t words_step) const {
    if (first.count == source_step && first.count == words_step * per_word) {
      first.count *= runs;
      runs = 1;
    }
    first.runs = runs;
    first.source_step = source_step;
    first.destination_step = words_step * per_word;
    kernels_.quantized.widen[2 - std::countr_zero(unsigned(per_word))](first);
  }

  const Kernels& kernels_;
  int per_word_;
  int64_t taps_;
  int64_t depth_;  // In bytes.
  Channels channels_;
  DirectSweep sweep_;
};

struct QuantizedKernel {
  void operator()(const Frame& frame) const {
    const Operand& w = inputs[Op::W];
    const int64_t outputs = w.shape[0];
    std::vector<uint8_t> zero_points(outputs);
    constexpr int64_t kMostLanes = 16;
    const Scratch<float> multipliers(outputs + kMostLanes);
    std::fill_n(multipliers.data() + outputs, kMostLanes, 0.0f);
    const float x_scale = *frame.at<float>(inputs[Op::XScale]);
    const float y_scale = *frame.at<float>(inputs[Op::YScale]);
    const float* w_scales = frame.at<float>(inputs[Op::WScale]);
    const uint8_t* w_zeros = frame.at<uint8_t>(inputs[Op::WZero]);
    for (int64_t index = 0; index < outputs; ++index) {
      zero_points[index] = w_zeros[index] ^ flip_of(w.dtype);
      // Finite, so that a sum of 0 stays 0.
      multipliers.data()[index] =
          std::min(x_scale * w_scales[index] / y_scale, std::numeric_limits<float>::max());
    }
    const bool is_symmetric = std::ranges::count(zero_points, 128) == outputs;
    const WordKernel& kernel = quads && is_symmetric ? *quads : *general;

    Description format(Description::Style::Key);
    format.add("kernels", name).add("per_word", kernel.per_word()).add("groups", groups);
    format.add("zero_points", std::string_view(reinterpret_cast<const char*>(zero_points.data()),
                                               zero_points.size()));
    const auto weights =
        frame.packed<PackedWeights>(w, format, [&] { return pack(frame, kernel, zero_points); });

    const auto flipped = [&](Op::Input zero) {
      return *frame.at<uint8_t>(inputs[zero]) ^ flip_of(inputs[zero].dtype);
    };
    const auto lowest = static_cast<int32_t>(range_of(y.dtype).lowest);
    kernel.run(frame.at<uint8_t>(inputs[Op::X]), flip_of(inputs[Op::X].dtype), flipped(Op::XZero),
               *weights,
               {.c = frame.at<uint8_t>(y),
                .bias = frame.at<int32_t>(inputs[Op::Bias]),
                .multipliers = multipliers.data(),
                .zero_point = flipped(Op::YZero) + lowest,
                .lowest = lowest});
  }

  PackedWeights pack(const Frame& frame, const WordKernel& kernel,
                     std::span<const uint8_t> zero_points) const {
    const Operand& w = inputs[Op::W];
    const Scratch<uint8_t> ordered(w.size());
    reorder->run(frame.at(w), ordered.data());
    return kernel.pack(ordered.data(), flip_of(w.dtype), zero_points);
  }

  const char* name;
  int64_t groups;
  std::vector<Operand> inputs;
  Operand y;
  // Part of packing, and not a step of its own, so that constant weights are spared it.
  std::shared_ptr<const StridedCopy> reorder;
  std::shared_ptr<const WordKernel> general;
  std::shared_ptr<const WordKernel> quads;
};

}  // namespace

void plan_quantized_conv(Planner& planner) {
  const Op& op = *planner.node().as<Op>();
  const Kernels& kernels = planner.kernels();
  const Dims order = channels_last(op.window.rank() + 2);
  QuantizedKernel kernel{kernels.name, op.groups};
  for (size_t index = 0; index <= Op::Bias; ++index) {
    kernel.inputs.push_back(index == Op::X   ? planner.dense_input(index, order)
                            : index == Op::W ? planner.input(index)
                                             : planner.row_major_input(index));
  }
  kernel.y = planner.output(0, order);
  const Operand& x = kernel.inputs[Op::X];
  const Operand& w = kernel.inputs[Op::W];
  kernel.reorder = std::make_shared<StridedCopy>(kernels, w, Layout::dense(w, order));

  const Sweep sweep = forward_sweep(op.window, x.shape, kernel.y.shape);
  const bool is_depthwise = op.groups > 1 && w.shape[0] == op.groups && w.shape[1] == 1;
  kernel.general =
      std::make_shared<WordKernel>(kernels, sweep, op.groups, w.shape, is_depthwise ? 1 : 2, false);
  if (kernels.quantized.multiply_quads && !is_depthwise) {
    const bool is_native = (x.dtype == DType::UInt8) == kernels.quantized.quads_are_unsigned;
    kernel.quads = std::make_shared<WordKernel>(kernels, sweep, op.groups, w.shape, 4,
                                                is_native && w.shape[1] % 4 == 0);
  }
  planner.add_step(
      is_depthwise ? "depthwise, requantized in registers"
      : kernel.quads
          ? "implicit_gemm on 8-bit dot products if the weights are symmetric, else 16-bit"
          : "implicit_gemm on exact 16-bit pairs",
      kernel, 2 * w.size());
}

}  // namespace gpuops::cpu
