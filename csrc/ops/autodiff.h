// Reverse-mode gradients from a tape.
#pragma once

#include <functional>

#include "core/trace.h"

namespace gpuops::ops {

// One gradient for each array that the tape watches, given a cotangent (or a null array) for each
// of `outputs`. The tape must have stopped recording. Tapes further out see these ops like any
// others, which is all it takes for gradients of gradients.
Arrays backward(const Tape& tape, const Arrays& outputs, const Arrays& cotangents);

// The gradients of `function` at `inputs`: all of them, or only the wanted ones.
Arrays pull_back(const std::function<Arrays(const Arrays&)>& function, Arrays inputs,
                 const Arrays& cotangents, const std::vector<bool>& wanted = {});

// For the gradient rule of an op that is itself a gradient and cannot be differentiated.
[[noreturn]] void refuse_second_derivative(std::string_view op);

}  // namespace gpuops::ops
