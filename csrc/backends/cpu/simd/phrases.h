// The formulas that have a loop of their own, because models spend so long in them. A fused
// group uses one wherever it holds that formula. They round as their functions do one by one.
#pragma once

#include <tuple>

#include "ops/function.h"

namespace gpuops::cpu::phrases {

// Only a scalar has to be what it says. A large argument is fetched ahead, and a small one stays in
// a register if it is the same along a row.
enum class Size { Large, Small, Scalar };

template <int Index, Size = Size::Small>
struct Argument {};

template <Function F, class... Terms>
struct Call {};

// One or two results of a group that are sums.
template <class... Terms>
struct Sums {};

template <class Formula>
inline constexpr int kSums = 0;
template <class... Terms>
inline constexpr int kSums<Sums<Terms...>> = sizeof...(Terms);

// A bit for each argument of that size that a formula has.
template <int Index, Size S>
constexpr int arguments_of(Argument<Index, S>, Size size) {
  return (S == size) << Index;
}

template <Function F, class... Terms>
constexpr int arguments_of(Call<F, Terms...>, Size size) {
  return (arguments_of(Terms(), size) | ...);
}

template <class... Terms>
constexpr int arguments_of(Sums<Terms...>, Size size) {
  return (arguments_of(Terms(), size) | ...);
}

using X = Argument<0, Size::Large>;
using Dy = Argument<1, Size::Large>;
using Mean = Argument<2>;
using Factor = Argument<3>;
using Bias = Argument<4>;
using Offset = Argument<5>;
using Slope = Argument<6>;
using Gain = Argument<7>;
template <int Index>
using Constant = Argument<8 + Index, Size::Scalar>;
using Low = Constant<0>;
using High = Constant<1>;
using Zero = Constant<2>;
inline constexpr int kArguments = 11;

template <class Left, class Right>
using Plus = Call<Function::Add, Left, Right>;
template <class Left, class Right>
using Minus = Call<Function::Subtract, Left, Right>;
template <class Left, class Right>
using Times = Call<Function::Multiply, Left, Right>;
template <Function Comparison, class Left, class Right, class Then, class Else>
using If = Call<Function::Where, Call<Comparison, Left, Right>, Then, Else>;

// The passes of ops/norm.cpp, alone and with an activation.
using Centered = Minus<X, Mean>;
using Normalized = Plus<Times<Centered, Factor>, Bias>;
using Rectified = Call<Function::Relu, Normalized>;
using Clipped = Call<Function::Clip, Normalized, Low, High>;
using RectifiedDy = Call<Function::ReluGrad, Rectified, Dy>;
using ClippedDy = Call<Function::Where, Call<Function::Outside, Normalized, Low, High>, Zero, Dy>;
template <class Weight>
using Moments = Sums<Weight, Times<Weight, Centered>>;
template <class Cotangent>
using Dx = Times<Minus<Minus<Cotangent, Offset>, Times<Centered, Slope>>, Gain>;

// Of ops/quantized.cpp and ops/activation.cpp.
using Quantized =
    Call<Function::Clip, Plus<Call<Function::Round, Call<Function::Divide, X, Factor>>, Bias>, Low,
         High>;
using Dequantized = Times<Centered, Factor>;
// With Dy as x it is the function, and else its gradient.
using Leaky = Times<Dy, If<Function::Less, Zero, X, High, Slope>>;
using Gelu =
    Times<Times<X, Constant<0>>, Plus<Constant<1>, Call<Function::Erf, Times<X, Constant<2>>>>>;

// The gradients in ops/elementwise.cpp: of a factor, a divisor, a maximum or minimum, and abs.
using OfFactor = Sums<Times<Dy, X>>;
using OfDivisor = Sums<Times<Dy, Call<Function::Divide, X, Factor>>>;
template <class Left, class Right>
using UnlessLess =
    If<Function::Less, Left, Right, Zero, If<Function::Equal, X, Bias, Times<Dy, Constant<0>>, Dy>>;
using OfAbs = If<Function::Equal, X, Constant<0>, Zero,
                 If<Function::Less, X, Constant<1>, Call<Function::Negative, Dy>, Dy>>;

// The first that fits is taken.
using All = std::tuple<Moments<Centered>, Moments<RectifiedDy>, Moments<ClippedDy>, Moments<Dy>,
                       Dx<RectifiedDy>, Dx<ClippedDy>, Dx<Dy>, Rectified, Clipped, Normalized,
                       Quantized, Dequantized, Leaky, Gelu, OfDivisor, OfFactor,
                       UnlessLess<X, Bias>, UnlessLess<Bias, X>, OfAbs>;
inline constexpr int kCount = std::tuple_size_v<All>;

}  // namespace gpuops::cpu::phrases
