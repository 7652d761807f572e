// Connectionist temporal classification.
#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

// Takes logits (T, N, classes), and as checked int64 the labels (N, S), the input lengths and the
// target lengths. Labels past a target's length are blank. S is at least 1, and a target is longer
// than S only if it is also longer than its input.
//
// Returns each sample's loss and, if asked, that loss's gradient by the logits. For halves both are
// float32. A sample with no alignment has loss +inf and gradient 0.
struct Ctc final : Op {
  enum Input { Logits, Labels, InputLengths, TargetLengths };

  Ctc(int64_t blank, bool with_gradient) : blank(blank), with_gradient(with_gradient) {}
  std::string_view name() const override { return "ctc_loss"; }
  void describe(Description& description) const override;
  std::optional<Arrays> lower(const Arrays& inputs) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;
  std::optional<AlgorithmKind> algorithm_kind() const override { return AlgorithmKind::CtcLoss; }

  int64_t blank;
  bool with_gradient;
};

Array ctc_loss(Array logits, const Array& targets, const Array& input_lengths,
               const Array& target_lengths, int64_t blank, const std::string& reduction,
               bool zero_infinity, const std::string& algorithm);

}  // namespace gpuops::ops
