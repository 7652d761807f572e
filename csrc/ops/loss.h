// Cross-entropy, and what all losses share.
#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

enum class LossReduction { None, Mean, Sum };

LossReduction parse_reduction(const std::string& reduction);

// Classes lie along axis 1. Labels are class indices, or probabilities of the logits' shape.
Array cross_entropy(Array logits, Array labels, const std::string& reduction, int64_t ignore_index);

}  // namespace gpuops::ops
