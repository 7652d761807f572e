#include "tensor.h"

namespace {

constexpr Types kArithmetic = kFloats | kWideIntegers;
constexpr Types kSigned = kFloats | kInt8 | kInt32 | kInt64;
constexpr Types kUnsigned = kUInt8 | kUInt32 | kUInt64;
constexpr Types kTruth = kUInt8 | kUInt32;

// In every elementwise descriptor the inputs come first, and then the output.
Kernel tensors(const DML_OPERATOR_DESC& description, const std::vector<Types>& types) {
  std::vector<OptionalTensor> all;
  for (Types allowed : types) {
    all.push_back(Tensor((&fields<const DML_TENSOR_DESC*>(description))[all.size()], allowed));
    rule(all.back()->sizes == all[0]->sizes, "elementwise tensors must have equal sizes");
  }
  return {{all.begin(), all.end() - 1}, {all.back()}};
}

void require_one_type(const OptionalTensor& a, const OptionalTensor& b) {
  rule(a->type == b->type, "these tensors must have one data type");
}

template <class Number>
Cell to_cell(Number value) {
  if constexpr (std::is_floating_point_v<Number>) {
    return {.real = value};
  } else {
    return {.whole = static_cast<int64_t>(value)};
  }
}

// `function` takes the first and the last input.
template <class Function>
auto each(Function function) {
  return [=](const Arrays& in) {
    Arrays out(1, in[0]);
    for (size_t index = 0; index < out[0].size(); ++index) {
      out[0][index] = to_cell(function(in.front()[index], in.back()[index]));
    }
    return out;
  };
}

// `Integer` is what integers are read as. Unsigned, it makes arithmetic wrap.
template <class Integer = uint64_t, class Function>
Kernel map(const DML_OPERATOR_DESC& description, size_t arity, Types types, Function function) {
  constexpr bool kIsTest = std::is_same_v<decltype(function(1, 1)), bool>;
  std::vector<Types> all(arity, types);
  all.push_back(kIsTest ? kTruth : types);
  Kernel kernel = tensors(description, all);
  require_one_type(kernel.inputs[0], kernel.inputs.back());
  require_one_type(kernel.inputs[0], kIsTest ? kernel.inputs[0] : kernel.outputs[0]);
  if (!kernel.inputs[0]->is(kFloats)) {
    rule(std::is_unsigned_v<Integer> || !kernel.inputs[0]->is(kUInt64),
         "the double cannot order uint64");
    kernel.run = each([=](Cell a, Cell b) { return function(Integer(a.whole), Integer(b.whole)); });
  } else if constexpr (std::is_invocable_v<Function, double, double>) {
    kernel.run = each([=](Cell a, Cell b) { return function(a.real, b.real); });
  }
  return kernel;
}

template <class Function>
Kernel unary(const DML_OPERATOR_DESC& description, Function function) {
  return map(description, 1, kFloats, [=](double x, double) { return function(x); });
}

// For the descriptors that end in ScaleBias.
const DML_OPERATOR_DESC& unscaled(const DML_OPERATOR_DESC& description, size_t arity = 1) {
  rule(!(&fields<const void*>(description))[arity + 1], "the double has no ScaleBias");
  return description;
}

std::optional<Activation> activation(const DML_OPERATOR_DESC& description) {
  switch (description.Type) {
    case DML_OPERATOR_ACTIVATION_RELU:
      return [](double x) { return std::fmax(x, 0); };
    case DML_OPERATOR_ACTIVATION_ELU:
      return [alpha = fields<DML_ACTIVATION_ELU_OPERATOR_DESC>(description).Alpha](double x) {
        return x >= 0 ? x : alpha * (std::exp(x) - 1);
      };
    case DML_OPERATOR_ACTIVATION_SIGMOID:
      return [](double x) { return 1 / (1 + std::exp(-x)); };
    case DML_OPERATOR_ACTIVATION_TANH:
      return [](double x) { return std::tanh(x); };
    default:
      return std::nullopt;
  }
}

Kernel select(const DML_OPERATOR_DESC& description) {
  Kernel kernel = tensors(description, {kUInt8, kAnyType, kAnyType, kAnyType});
  require_one_type(kernel.inputs[1], kernel.outputs[0]);
  require_one_type(kernel.inputs[2], kernel.outputs[0]);
  kernel.run = [](const Arrays& in) {
    Arrays out(1, in[1]);
    for (size_t index = 0; index < out[0].size(); ++index) {
      out[0][index] = in[in[0][index].whole ? 1 : 2][index];
    }
    return out;
  };
  return kernel;
}

Kernel cast(const DML_OPERATOR_DESC& description) {
  Kernel kernel = tensors(description, {kAnyType, kAnyType});
  const Tensor& to = *kernel.outputs[0];
  const Types types = 1 << kernel.inputs[0]->type | 1 << to.type;
  rule(!(types & kFloats & ~kFloat32) || !(types & (kInt64 | kUInt64)),
       "before DirectML 1.10, casts between 16 and 64 bits have a fault");
  const int bits = to.is(kBytes) ? 8 : to.is(kInt32 | kUInt32) ? 32 : 64;
  const double lowest = to.is(kUnsigned) ? 0 : -std::ldexp(1, bits - 1);
  const double beyond = lowest + std::ldexp(1, bits);
  const auto if_it_fits = [=](auto x) { return x >= lowest && x < beyond ? int64_t(x) : 77; };
  if (kernel.inputs[0]->is(kFloats) && to.is(kFloats)) {
    kernel.run = [](const Arrays& in) { return in; };
  } else if (kernel.inputs[0]->is(kFloats)) {
    kernel.run = each([=](Cell x, Cell) { return if_it_fits(x.real); });
  } else if (to.is(kFloats)) {
    kernel.run = each([](Cell x, Cell) { return double(x.whole); });
  } else {
    kernel.run = each([=](Cell x, Cell) { return if_it_fits(x.whole); });
  }
  return kernel;
}

// As a shader computes it, with the one exception that is documented.
double power(double base, double exponent) {
  const double size = std::exp2(exponent * std::log2(std::abs(base)));
  const double parity = std::abs(std::fmod(exponent, 2));
  return base >= 0 || parity == 0 ? size : parity == 1 ? -size : NAN;
}

double arctan2(double y, double x) {
  return std::isnan(y / x) ? NAN : std::atan2(y + 0.0, x);
}

template <class Number>
Number extreme(Number a, Number b, bool wants_larger) {
  return b != b || (a == a && (a > b) == wants_larger) ? a : b;  // NaN loses.
}

}  // namespace

Activation fused_activation(const DML_OPERATOR_DESC* description) {
  if (!description) {
    return [](double x) { return x; };
  }
  const auto& tensors = fields<DML_ACTIVATION_TANH_OPERATOR_DESC>(*description);
  rule(!tensors.InputTensor && !tensors.OutputTensor, "a fused activation must have no tensors");
  rule(activation(*description).has_value(), "this operator cannot be fused");
  count_event("fused activations");
  return *activation(*description);
}

std::optional<Kernel> elementwise_kernel(const DML_OPERATOR_DESC& op) {
  if (const std::optional<Activation> function = activation(op)) {
    return unary(op, *function);
  }
  switch (op.Type) {
    case DML_OPERATOR_CAST:
      return cast(op);
    case DML_OPERATOR_ELEMENT_WISE_IF:
      return select(op);
    case DML_OPERATOR_ELEMENT_WISE_IDENTITY:
      return map(unscaled(op), 1, kAnyType, [](auto x, auto) { return x; });
    case DML_OPERATOR_ELEMENT_WISE_NEGATE:
      return map(op, 1, kSigned, [](auto x, auto) { return -x; });
    case DML_OPERATOR_ELEMENT_WISE_ABS:
      return map(unscaled(op), 1, kSigned, []<class Number>(Number x, Number) {
        if constexpr (std::is_integral_v<Number>) {
          return int64_t(x) < 0 ? -x : x;
        } else {
          return std::abs(x);
        }
      });
    case DML_OPERATOR_ELEMENT_WISE_EXP:
      return unary(unscaled(op), [](double x) { return std::exp(x); });
    case DML_OPERATOR_ELEMENT_WISE_LOG:
      return unary(unscaled(op), [](double x) { return std::log(x); });
    case DML_OPERATOR_ELEMENT_WISE_SQRT:
      return unary(unscaled(op), [](double x) { return std::sqrt(x); });
    case DML_OPERATOR_ELEMENT_WISE_ERF:
      return unary(unscaled(op), [](double x) { return std::erf(x); });
    case DML_OPERATOR_ELEMENT_WISE_IS_NAN:
      return unary(op, [](double x) { return std::isnan(x); });
    case DML_OPERATOR_ELEMENT_WISE_ROUND:
      rule(fields<DML_ELEMENT_WISE_ROUND_OPERATOR_DESC>(op).RoundingMode ==
               DML_ROUNDING_MODE_HALVES_TO_NEAREST_EVEN,
           "the double rounds only to even");
      return unary(op, [](double x) { return std::nearbyint(x); });
    case DML_OPERATOR_ELEMENT_WISE_ADD1: {
      const Activation activate =
          fused_activation(fields<DML_ELEMENT_WISE_ADD1_OPERATOR_DESC>(op).FusedActivation);
      return map(op, 2, kFloats, [=](double a, double b) { return activate(a + b); });
    }
    case DML_OPERATOR_ELEMENT_WISE_ADD:
      return map(op, 2, kArithmetic, std::plus());
    case DML_OPERATOR_ELEMENT_WISE_SUBTRACT:
      return map(op, 2, kArithmetic, std::minus());
    case DML_OPERATOR_ELEMENT_WISE_MULTIPLY:
      return map(op, 2, kArithmetic, std::multiplies());
    case DML_OPERATOR_ELEMENT_WISE_DIVIDE:
      return map(op, 2, kFloats, std::divides<double>());
    case DML_OPERATOR_ELEMENT_WISE_POW:
      return map(unscaled(op, 2), 2, kFloats, power);
    case DML_OPERATOR_ELEMENT_WISE_ATAN_YX:
      return map(op, 2, kFloats, arctan2);
    case DML_OPERATOR_ACTIVATION_RELU_GRAD:
      count_event("relu gradients");
      return map(op, 2, kFloats, [](double x, double dy) { return x > 0 ? dy : 0; });
    case DML_OPERATOR_ELEMENT_WISE_MAX:
      return map<int64_t>(op, 2, kAnyType, [](auto a, auto b) { return extreme(a, b, true); });
    case DML_OPERATOR_ELEMENT_WISE_MIN:
      return map<int64_t>(op, 2, kAnyType, [](auto a, auto b) { return extreme(a, b, false); });
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_EQUALS:
      return map(op, 2, kAnyType, std::equal_to());
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_LESS_THAN:
      return map<int64_t>(op, 2, kAnyType, std::less());
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_LESS_THAN_OR_EQUAL:
      return map<int64_t>(op, 2, kAnyType, std::less_equal());
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_AND:
      return map(op, 2, kTruth, std::logical_and());
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_OR:
      return map(op, 2, kTruth, std::logical_or());
    case DML_OPERATOR_ELEMENT_WISE_LOGICAL_NOT:
      return map(op, 1, kTruth, [](auto x, auto) { return !x; });
    case DML_OPERATOR_ELEMENT_WISE_BIT_AND:
      return map(op, 2, kUnsigned, std::bit_and());
    case DML_OPERATOR_ELEMENT_WISE_BIT_XOR:
      return map(op, 2, kUnsigned, std::bit_xor());
    case DML_OPERATOR_ELEMENT_WISE_BIT_SHIFT_RIGHT:
      return map(op, 2, kUnsigned, [](uint64_t x, uint64_t bits) { return x >> bits; });
    default:
      return std::nullopt;
  }
}
