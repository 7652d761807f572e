// power and arctan2, whose special cases DirectML does not define.
#include <limits>

#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"

namespace gpuops::directml {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Of float32. Unlike x < 0, it is true of -0.
Value has_sign(const Value& x) {
  return is_below(x.as({{DType::Int32, x.shape}, x.strides}), int64_t{0});
}

Value negated_if(const Value& condition, const Value& x) {
  return pick(condition, compute<dml::Negate>(x), x);
}

Value is_whole(const Value& x) {
  return test<dml::Equals>(x, elementwise(Function::Round, {x}));
}

// With the special cases of C's pow. The operator sees only positive bases.
Value float_power(const Value& base, const Value& exponent) {
  const Value size = compute<dml::Abs>(base);
  const Value one = like(base, 1.0);
  const Value is_unit = test<dml::And>(equals(size, 1.0), test<dml::Equals>(exponent, exponent));
  const Value is_one =
      test<dml::Or>(test<dml::Or>(equals(exponent, 0.0), equals(base, 1.0)), is_unit);
  const Value magnitude = pick(is_one, one, compute<dml::Pow>(size, exponent));

  const Value is_integer = is_whole(exponent);
  const Value is_even = is_whole(compute<dml::Multiply>(exponent, like(base, 0.5)));
  const Value is_odd = test<dml::And>(is_integer, test<dml::Not>(is_even));
  const Value is_negative = test<dml::And>(is_below(base, 0.0), is_below(size, kInfinity));
  return pick(test<dml::And>(is_negative, test<dml::Not>(is_integer)),
              like(base, std::numeric_limits<double>::quiet_NaN()),
              negated_if(test<dml::And>(is_odd, has_sign(base)), magnitude));
}

// By squaring, since the operator has no int64 and no rule for overflow. A negative exponent gives
// the whole part.
Value integer_power(const Value& base, const Value& exponent, int64_t exponent_bits) {
  const Value count = as_unsigned(compute<dml::Abs>(exponent));
  const Value no_bits = like(count, int64_t{0});
  Value result = like(base, int64_t{1});
  Value square = base;
  for (int64_t bit = 0; bit < exponent_bits; ++bit) {
    const Value masked = compute<dml::BitAnd>(count, like(count, int64_t{1} << bit));
    result =
        pick(test<dml::Equals>(masked, no_bits), result, compute<dml::Multiply>(result, square));
    square = compute<dml::Multiply>(square, square);
  }
  const Value is_unit = equals(compute<dml::Abs>(base), int64_t{1});
  return pick(test<dml::And>(is_below(exponent, int64_t{0}), test<dml::Not>(is_unit)),
              like(base, int64_t{0}), result);
}

}  // namespace

Value power(const Value& base, const Value& exponent) {
  if (is_float(base.dtype)) {
    return float_power(base, exponent);
  }
  const DType wide = std::max(base.dtype, DType::Int32);
  const int64_t bits = size_of(base.dtype) == 1 ? 8 : 8 * size_of(base.dtype) - 1;
  return cast(integer_power(cast(base, wide), cast(exponent, wide), bits), base.dtype);
}

// The origin and the corners at infinity are moved to finite points at the same angle.
Value arctan2(const Value& y, const Value& x) {
  const Value height = compute<dml::Abs>(y);
  const Value is_diagonal = test<dml::Equals>(height, compute<dml::Abs>(x));
  const Value is_corner = test<dml::And>(is_diagonal, equals(height, kInfinity));
  const Value one = like(y, 1.0);
  const Value angle = compute<dml::Arctan2>(
      pick(is_corner, one, height),
      pick(test<dml::Or>(is_corner, test<dml::And>(is_diagonal, equals(height, 0.0))),
           negated_if(has_sign(x), one), x));
  return negated_if(has_sign(y), angle);
}

}  // namespace gpuops::directml
