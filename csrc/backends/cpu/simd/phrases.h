// The formulas that have a loop of their own, because models spend so long in them. A fused
// group uses one wherever it holds that formula. They round as their functions do one by one.
#pragma once

#include <tuple>

#include "ops/function.h"

namespace gpuops::cpu::phrases {

// Only a scalar has to be what it says. A large argument is fetched ahead.
enum class Size { Large, Small, Scalar };

template <int Index, Size = Size::Small>
struct Argument {};

template <Function F, class... Terms>
struct Call {};

// Two results of a group that are sums.
template <class First, class Second>
struct Sums {};

using X = Argument<0, Size::Large>;
using Dy = Argument<1, Size::Large>;
using Mean = Argument<2>;
using Factor = Argument<3>;
using Bias = Argument<4>;
using Offset = Argument<5>;
using Slope = Argument<6>;
using Gain = Argument<7>;
using Low = Argument<8, Size::Scalar>;
using High = Argument<9, Size::Scalar>;
using Zero = Argument<10, Size::Scalar>;
inline constexpr int kArguments = 11;

template <class Left, class Right>
using Plus = Call<Function::Add, Left, Right>;
template <class Left, class Right>
using Minus = Call<Function::Subtract, Left, Right>;
template <class Left, class Right>
using Times = Call<Function::Multiply, Left, Right>;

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
using Leaky = Times<Dy, Call<Function::Where, Call<Function::Less, Zero, X>, High, Slope>>;

// The first that fits is taken.
using All = std::tuple<Moments<Centered>, Moments<RectifiedDy>, Moments<ClippedDy>, Moments<Dy>,
                       Dx<RectifiedDy>, Dx<ClippedDy>, Dx<Dy>, Rectified, Clipped, Normalized,
                       Quantized, Dequantized, Leaky>;
inline constexpr int kCount = std::tuple_size_v<All>;

}  // namespace gpuops::cpu::phrases
