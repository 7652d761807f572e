// Plans an 8-bit convolution. Which kernel runs depends on the values that each call brings.
#include "ops/quantized.h"

#include <atomic>

#include "backends/cpu/conv/bytes.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {
namespace {

using Op = ops::QuantizedConv;

// XOR with this turns a byte into its distance from its type's lowest value.
uint8_t flip_of(DType dtype) {
  return dtype == DType::Int8 ? 0x80 : 0;
}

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
    std::transform(
        w_zeros, w_zeros + outputs, zero_points.begin(),
        [flip = flip_of(w.dtype)](uint8_t zero) { return static_cast<uint8_t>(zero ^ flip); });
    const bool are_small =
        functions.multiply_scales(x_scale, w_scales, y_scale, outputs, multipliers.data());
    const auto flipped = [&](Op::Input zero) {
      return *frame.at<uint8_t>(inputs[zero]) ^ flip_of(inputs[zero].dtype);
    };
    const Bytes x{frame.at<uint8_t>(inputs[Op::X]), flip_of(inputs[Op::X].dtype)};
    // False if the kernel declines the weights.
    const auto run = [&](const ByteKernel& kernel, Proceed proceed) {
      const auto weights = pack(frame, kernel, zero_points);
      if (weights->words.data()) {
        kernel.run(
            x, flipped(Op::XZero), *weights,
            {frame.at<uint8_t>(y),
             frame.at<int32_t>(inputs[Op::Bias]),
             {multipliers.data(), static_cast<int16_t>(flipped(Op::YZero)), flip_of(y.dtype)},
             std::move(proceed)});
      }
      return weights->words.data() != nullptr;
    };
    if (are_small && std::ranges::count(zero_points, 128) == outputs) {
      const auto run_usual = [&](Proceed proceed) { return run(*kernels.usual, proceed); };
      // Padding holds the zero point.
      if (!kernels.needs_7_bits || has_small_weights(frame)
              ? run_usual({})
              : flipped(Op::XZero) < 128 && run_while_x_is_small(x, run_usual)) {
        return;
      }
    }
    run(*kernels.general, {});
  }

  // Each run of outputs looks at its share of x, which is then in cache. A glance first spares most
  // vain attempts.
  template <class Run>
  bool run_while_x_is_small(Bytes x, const Run& run) const {
    constexpr int64_t kGlance = 8192;
    const int64_t size = inputs[Op::X].size();
    const auto is_small = [&](int64_t begin, int64_t end) {
      return functions.all_within(x.data + begin, end - begin, x.flip, 127);
    };
    const auto share = [&, all = double(y.size() / y.shape[1])](int64_t pixel) {
      return static_cast<int64_t>(double(pixel) / all * double(size));
    };
    std::atomic<bool> holds = is_small(size / 2, std::min(size / 2 + kGlance, size));
    const auto proceed = [&](Range pixels) {
      if (!is_small(share(pixels.begin), share(pixels.end))) {
        holds = false;
      }
      return holds.load();
    };
    return holds && run(proceed) && holds;
  }

  std::shared_ptr<const ByteKernel::Packed> pack(const Frame& frame, const ByteKernel& kernel,
                                                 std::span<const uint8_t> zero_points) const {
    const Operand& w = inputs[Op::W];
    Description format(Description::Style::Key);
    format.add("kernels", instruction_set).add("kernel", kernel.name()).add("groups", groups);
    format.add("zero_points", std::string_view(reinterpret_cast<const char*>(zero_points.data()),
                                               zero_points.size()));
    return frame.packed<ByteKernel::Packed>(w, format, [&] {
      const Scratch<uint8_t> ordered(w.size());
      reorder->run(frame.at(w), ordered.data());
      return kernel.pack({ordered.data(), flip_of(w.dtype)}, zero_points);
    });
  }

  bool has_small_weights(const Frame& frame) const {
    const Operand& w = inputs[Op::W];
    return *frame.packed<bool>(w, Description(Description::Style::Key).add("range", 128), [&] {
      return w.is_dense(w.order()) &&
             functions.all_within(frame.at<uint8_t>(w), w.size(), 64 ^ flip_of(w.dtype), 128);
    });
  }

  const char* instruction_set;
  const QuantizedKernels& functions;
  int64_t groups;
  std::vector<Operand> inputs;
  Operand y;
  // Part of packing, and not a step of its own, so that constant weights are spared it.
  std::shared_ptr<const StridedCopy> reorder;
  ByteKernels kernels;
};

}  // namespace

void plan_quantized_conv(Planner& planner) {
  const Op& op = *planner.node().as<Op>();
  const Kernels& kernels = planner.kernels();
  const Dims order = channels_last(op.window.rank() + 2);
  std::vector<Operand> inputs;
  for (size_t index = 0; index <= Op::Bias; ++index) {
    inputs.push_back(index == Op::X   ? planner.dense_input(index, order)
                     : index == Op::W ? planner.input(index)
                                      : planner.row_major_input(index));
  }
  const Operand& x = inputs[Op::X];
  const Operand& w = inputs[Op::W];
  const Operand y = planner.output(0, order);
  const ByteKernels choices(kernels, forward_sweep(op.window, x.shape, y.shape), op.groups, w.shape,
                            x.dtype == DType::UInt8);
  const auto reorder = std::make_shared<StridedCopy>(kernels, w, Layout::dense(w, order));
  planner.add_step(
      choices.general == choices.usual
          ? choices.general->name()
          : text(choices.usual->name(), " if the weights are symmetric", choices.further_condition,
                 ", else ", choices.general->name()),
      QuantizedKernel{kernels.name, kernels.quantized, op.groups, inputs, y, reorder, choices},
      2 * w.size());
}

}  // namespace gpuops::cpu
