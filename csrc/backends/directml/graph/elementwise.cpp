#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"

namespace gpuops::directml {
namespace {

// `chosen` is what Max or Min made of two operands, with no promise about NaN.
Value with_nans(const Value& chosen, const Value& a, const Value& b) {
  if (!is_float(a.dtype)) {
    return chosen;
  }
  return pick(test<dml::IsNan>(a), a, pick(test<dml::IsNan>(b), b, chosen));
}

Value relu_grad(const Value& x, const Value& dy) {
  if (is_float(x.dtype)) {
    return compute<dml::ReluGrad>(x, dy);
  }
  const Value zero = like(x, int64_t{0});
  return pick(test<dml::Less>(zero, x), dy, zero);
}

// SplitMix64.
Value hash(const Value& key, const Value& counter) {
  const Value count = as_unsigned(counter);
  const auto number = [&](uint64_t bits) { return like(count, static_cast<int64_t>(bits)); };
  const auto times = [&](const Value& x, uint64_t factor) {
    return compute<dml::Multiply>(x, number(factor));
  };
  const auto mixed = [&](const Value& x, uint64_t shift) {
    return compute<dml::BitXor>(x, compute<dml::ShiftRight>(x, number(shift)));
  };
  const Value steps = compute<dml::Add>(count, number(1));
  Value bits = compute<dml::Add>(as_unsigned(key), times(steps, 0x9e3779b97f4a7c15));
  bits = times(mixed(bits, 30), 0xbf58476d1ce4e5b9);
  bits = times(mixed(bits, 27), 0x94d049bb133111eb);
  return as_unsigned(mixed(bits, 31), false);
}

// On floats, int32 and int64.
Value arithmetic(Function function, const Value& a, const Value& b) {
  switch (function) {
    case Function::Negative:
      return compute<dml::Negate>(a);
    case Function::Abs:
      return compute<dml::Abs>(a);
    case Function::Relu: {
      const Value zero = like(a, int64_t{0});
      return pick(test<dml::LessOrEqual>(a, zero), zero, a);
    }
    case Function::Round:
      return map<dml::Round>(a.dtype, std::array{a}, DML_ROUNDING_MODE_HALVES_TO_NEAREST_EVEN);
    case Function::Exp:
      return compute<dml::Exp>(a);
    case Function::Log:
      return compute<dml::Log>(a);
    case Function::Sqrt:
      return compute<dml::Sqrt>(a);
    case Function::Sigmoid:
      return compute<dml::Sigmoid>(a);
    case Function::Tanh:
      return compute<dml::Tanh>(a);
    case Function::Erf:
      return compute<dml::Erf>(a);
    case Function::Add:
      return is_float(a.dtype) ? compute<dml::AddAndActivate>(a, b) : compute<dml::Add>(a, b);
    case Function::Subtract:
      return compute<dml::Subtract>(a, b);
    case Function::Multiply:
      return compute<dml::Multiply>(a, b);
    case Function::Divide:
      return compute<dml::Divide>(a, b);
    case Function::Maximum:
      return with_nans(compute<dml::Max>(a, b), a, b);
    case Function::Minimum:
      return with_nans(compute<dml::Min>(a, b), a, b);
    case Function::Arctan2:
      return arctan2(a, b);
    case Function::ReluGrad:
      return relu_grad(a, b);
    case Function::Hash:
      return hash(a, b);
    case Function::Equal:
      return test<dml::Equals>(a, b);
    case Function::NotEqual:
      return test<dml::Not>(test<dml::Equals>(a, b));
    case Function::Less:
      return test<dml::Less>(a, b);
    case Function::LessEqual:
      return test<dml::LessOrEqual>(a, b);
    default:
      throw std::logic_error("not an arithmetic function");
  }
}

}  // namespace

Value elementwise(Function function, const Values& operands) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  if (function == Function::Where) {
    return pick(a, operands[1], b);
  }
  if (function == Function::Power) {
    return power(a, b);
  }
  if (a.dtype == DType::Bool && (function == Function::Minimum || function == Function::Maximum)) {
    return function == Function::Minimum ? test<dml::And>(a, b) : test<dml::Or>(a, b);
  }
  if (size_of(a.dtype) > 1) {
    return arithmetic(function, a, b);
  }
  // There is no arithmetic on bytes before feature level 5.1.
  const Value wide = arithmetic(function, cast(a, DType::Int32), cast(b, DType::Int32));
  return is_comparison(function) ? wide : cast(wide, a.dtype);
}

std::optional<DML_OPERATOR_DESC> activation(Builder& builder, Function function) {
  const auto describe = [&]<class Descriptor>(const Descriptor& descriptor) {
    return DML_OPERATOR_DESC{dml::kType<Descriptor>, builder.storage().keep(descriptor)};
  };
  switch (function) {
    case Function::Relu:
      // DirectML's relu is max(0, x), which may lose NaN. Its ELU is alpha * (exp(x) - 1) unless
      // x >= 0, and with this alpha that is +0 for a negative x and NaN for NaN.
      return describe(dml::Elu{.Alpha = -0.0f});
    case Function::Sigmoid:
      return describe(dml::Sigmoid{});
    case Function::Tanh:
      return describe(dml::Tanh{});
    default:
      return std::nullopt;
  }
}

}  // namespace gpuops::directml
