// The elementwise and reducing primitives that every back end implements.
#pragma once

#include <cstdint>

namespace gpuops {

enum class Function : uint8_t {
  // Of one argument.
  Negative,
  Abs,
  Relu,   // Keeps NaN.
  Round,  // Half to even.
  Exp,
  Log,
  Sqrt,
  Sigmoid,
  Tanh,
  Erf,
  // Of two.
  Add,
  Subtract,
  Multiply,
  Divide,
  Power,
  Maximum,  // NaN wins, here and in Minimum.
  Minimum,
  Arctan2,
  ReluGrad,
  Hash,  // SplitMix64's output for the state `a + (b + 1) * gamma`. int64 only.
  Equal,
  NotEqual,
  Less,
  LessEqual,
  // Of three.
  Where,    // The first is a bool.
  Clip,     // (x, low, high).
  Outside,  // Whether x < low or high < x.
};
inline constexpr int kFunctionCount = static_cast<int>(Function::Outside) + 1;

constexpr int arity(Function function) {
  return 1 + (function >= Function::Add) + (function >= Function::Where);
}

// These only save a back end some steps. It need not have them, since they have lowerings.
constexpr bool is_compound(Function function) {
  return function > Function::Where;
}

constexpr bool is_comparison(Function function) {
  return (function >= Function::Equal && function <= Function::LessEqual) ||
         function == Function::Outside;
}

// Whether integer arguments are first made floats.
constexpr bool needs_floats(Function function) {
  return (function >= Function::Round && function <= Function::Erf) ||
         function == Function::Divide || function == Function::Arctan2;
}

constexpr const char* name_of(Function function) {
  constexpr const char* names[kFunctionCount] = {
      "negative",  "abs",     "relu",       "round",   "exp",       "log",      "sqrt",
      "sigmoid",   "tanh",    "erf",        "add",     "subtract",  "multiply", "divide",
      "power",     "maximum", "minimum",    "arctan2", "relu_grad", "hash",     "equal",
      "not_equal", "less",    "less_equal", "where",   "clip",      "outside"};
  return names[static_cast<int>(function)];
}

enum class Reduction : uint8_t { Sum, Max };

}  // namespace gpuops
