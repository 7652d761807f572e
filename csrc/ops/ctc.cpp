#include "ops/ctc.h"

#include <limits>

#include "ops/autodiff.h"
#include "ops/composite.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/loss.h"
#include "ops/reduce.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// (padded or concatenated targets, input lengths, target lengths) -> the last three inputs of Ctc.
struct CheckLabels final : HostOp {
  CheckLabels(int64_t frames, int64_t classes, int64_t blank)
      : frames(frames), classes(classes), blank(blank) {}
  std::string_view name() const override { return "check_labels"; }

  void describe(Description& description) const override {
    description.add("frames", frames).add("classes", classes).add("blank", blank);
  }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override {
    const Tensor& targets = inputs[0];
    const bool is_padded = targets.rank() == 2;
    const std::span lengths =
        Bounds{"ctc_loss", "target_lengths", 0, targets.shape.back()}.copy(inputs[2], outputs[2]);
    Bounds{"ctc_loss", "input_lengths", 0, frames}.copy(inputs[1], outputs[1]);
    int64_t total = 0;
    for (int64_t length : lengths) {
      total += length;
    }
    if (!is_padded && total != targets.size()) {
      refuse(text("target_lengths add up to ", total, ", but targets holds ", targets.size(),
                  " labels"));
    }

    const int64_t width = outputs[0].shape[1];
    const int64_t* source = targets.data<int64_t>();
    int64_t* labels = outputs[0].data<int64_t>();
    std::fill_n(labels, outputs[0].size(), blank);
    for (int64_t length : lengths) {
      for (int64_t position = 0; position < length; ++position) {
        const int64_t label = check_label(source[position]);
        if (position < width) {
          labels[position] = label;
        }
      }
      source += is_padded ? targets.shape[1] : length;
      labels += width;
    }
  }

  int64_t check_label(int64_t label) const {
    if (label < 0 || label >= classes || label == blank) [[unlikely]] {
      refuse(text("each label in targets must be from 0 to ", classes - 1, " and not the blank ",
                  blank, ", got ", label));
    }
    return label;
  }

  [[noreturn]] static void refuse(const std::string& reason) {
    throw Error(ErrorKind::Value, reason).in("ctc_loss");
  }

  int64_t frames;
  int64_t classes;
  int64_t blank;
};

Arrays check_labels(const Array& logits, const Array& targets, const Array& input_lengths,
                    const Array& target_lengths, int64_t blank) {
  const int64_t batch = logits.shape(1);
  require(targets.rank() == 1 || (targets.rank() == 2 && targets.shape(0) == batch),
          "targets must be padded to (", batch, ", S) or concatenated, got shape ",
          targets.shape());
  const auto lengths = [&](const char* name, const Array& given) {
    require(given.shape() == Dims{batch}, name, " must have shape ", Dims{batch}, ", got ",
            given.shape());
    return as_indices(name, given);
  };
  const Arrays inputs{as_indices("targets", targets), lengths("input_lengths", input_lengths),
                      lengths("target_lengths", target_lengths)};
  const int64_t width = std::max<int64_t>(std::min(targets.shape(-1), logits.shape(0)), 1);
  const TensorType results[] = {{DType::Int64, {batch, width}}, inputs[1].type(), inputs[2].type()};
  return apply_op(std::make_shared<CheckLabels>(logits.shape(0), logits.shape(2), blank), inputs,
                  results);
}

Array sample_losses(const Array& logits, const Arrays& labels, int64_t blank,
                    const std::string& algorithm) {
  const DType wide = compute_type(logits.dtype());
  if (logits.shape(0) == 0) {
    return pick(equal(labels[2], 0), scalar(0.0, wide), kInfinity);
  }
  std::vector<TensorType> results{{wide, {logits.shape(1)}}};
  const bool with_gradient = Tape::any_tracks(logits);
  if (with_gradient) {
    results.push_back({wide, logits.shape()});
  }
  return apply_op(std::make_shared<Ctc>(blank, with_gradient),
                  {logits, labels[0], labels[1], labels[2]}, results, algorithm)[0];
}

}  // namespace

void Ctc::describe(Description& description) const {
  description.add("blank", blank).add("with_gradient", with_gradient);
}

std::optional<Arrays> Ctc::gradient(const Backward& use) const {
  if (use.cotangents[1]) {
    refuse_second_derivative(name());
  }
  return Arrays{use.outputs[1] * reshape(use.cotangents[0], {use.cotangents[0].size(), 1})};
}

Array ctc_loss(Array logits, const Array& targets, const Array& input_lengths,
               const Array& target_lengths, int64_t blank, const std::string& reduction,
               bool zero_infinity, const std::string& algorithm) {
  const LossReduction how = parse_reduction(reduction);
  promote_floats({{"logits", logits}});
  require(logits.rank() == 3 && logits.shape(2) > 0, "logits must be (T, N, classes), got ",
          logits.shape());
  require(blank >= 0 && blank < logits.shape(2), "blank must be from 0 to ", logits.shape(2) - 1,
          ", got ", blank);
  const Arrays labels = check_labels(logits, targets, input_lengths, target_lengths, blank);
  const Array losses = sample_losses(logits, labels, blank, algorithm);

  const TensorType result{logits.dtype(), how == LossReduction::None ? losses.shape() : Dims{}};
  if (losses.size() == 0 && how == LossReduction::Mean) {
    return copy(scalar(std::numeric_limits<double>::quiet_NaN(), logits.dtype()));
  }
  return composite("ctc_reduce", {{"reduction", int(how)}, {"zero_infinity", zero_infinity}},
                   {losses, labels[2]}, result, [=](const Arrays& in) {
                     const Array each =
                         zero_infinity ? pick(equal(in[0], kInfinity), 0, in[0]) : in[0];
                     if (how == LossReduction::Mean) {
                       return mean(each / maximum(in[1], 1), std::nullopt, false);
                     }
                     return how == LossReduction::Sum ? sum(each, std::nullopt, false) : each;
                   });
}

}  // namespace gpuops::ops
