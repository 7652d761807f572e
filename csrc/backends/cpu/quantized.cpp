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
    const bool is_usual = are_small && std::ranges::count(zero_points, 128) == outputs &&
                          (!kernels.needs_7_bits || has_small_weights(frame) || has_small_x(frame));
    const ByteKernel& kernel = is_usual ? *kernels.usual : *kernels.general;

    Description format(Description::Style::Key);
    format.add("kernels", instruction_set).add("kernel", kernel.name()).add("groups", groups);
    format.add("zero_points", std::string_view(reinterpret_cast<const char*>(zero_points.data()),
                                               zero_points.size()));
    const auto weights = frame.packed<ByteKernel::Packed>(w, format, [&] {
      const Scratch<uint8_t> ordered(w.size());
      reorder->run(frame.at(w), ordered.data());
      return kernel.pack({ordered.data(), flip_of(w.dtype)}, zero_points);
    });

    const auto flipped = [&](Op::Input zero) {
      return *frame.at<uint8_t>(inputs[zero]) ^ flip_of(inputs[zero].dtype);
    };
    kernel.run({frame.at<uint8_t>(inputs[Op::X]), flip_of(inputs[Op::X].dtype)}, flipped(Op::XZero),
               *weights,
               {frame.at<uint8_t>(y),
                frame.at<int32_t>(inputs[Op::Bias]),
                {multipliers.data(), static_cast<int16_t>(flipped(Op::YZero)), flip_of(y.dtype)}});
  }

  bool has_small_weights(const Frame& frame) const {
    const Operand& w = inputs[Op::W];
    return *frame.packed<bool>(w, Description(Description::Style::Key).add("range", 128), [&] {
      return w.is_dense(w.order()) &&
             functions.all_within(frame.at<uint8_t>(w), w.size(), 64 ^ flip_of(w.dtype), 128);
    });
  }

  // Its zero point is what padding holds.
  bool has_small_x(const Frame& frame) const {
    const Operand& x = inputs[Op::X];
    const auto are_small = [&](const uint8_t* bytes, int64_t count) {
      return functions.all_within(bytes, count, flip_of(x.dtype), 127);
    };
    std::atomic<bool> is_small = are_small(frame.at<uint8_t>(inputs[Op::XZero]), 1);
    parallel_ranges(is_small ? x.size() : 0, double(x.size()) / 16, [&](Range range) {
      if (!are_small(frame.at<uint8_t>(x) + range.begin, range.size())) {
        is_small = false;
      }
    });
    return is_small;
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
          : text(choices.usual->name(), " if the weights are symmetric",
                 choices.needs_7_bits ? " and they or x have 7 bits" : "", ", else ",
                 choices.general->name()),
      QuantizedKernel{kernels.name, kernels.quantized, op.groups, inputs, y, reorder, choices},
      2 * w.size());
}

}  // namespace gpuops::cpu
