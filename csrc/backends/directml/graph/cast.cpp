// Conversions as `convert_element` makes them. DirectML's cast sees only values that fit.
#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"

namespace gpuops::directml {
namespace {

Value convert(const Value& x, DType dtype) {
  return map<dml::Cast>(dtype, std::array{x});
}

// An integer wraps by being read at its first bytes alone.
Value wrap(const Value& x, DType dtype) {
  return x.as({{dtype, x.shape}, x.strides.times(size_of(x.dtype) / size_of(dtype))});
}

// From float32 to int32 or int64.
Value saturate(const Value& x, DType dtype) {
  const IntegerRange range = range_of(dtype);
  const Value limit = like(x, -static_cast<double>(range.lowest));
  const Value fits = test<dml::Less>(compute<dml::Abs>(x), limit);
  const Value whole = convert(pick(fits, x, like(x, 0.0)), dtype);
  const Value is_low = test<dml::LessOrEqual>(x, like(x, static_cast<double>(range.lowest)));
  return pick(test<dml::LessOrEqual>(limit, x), like(whole, range.highest),
              pick(is_low, like(whole, range.lowest), whole));
}

}  // namespace

Value cast(const Value& x, DType dtype) {
  if (x.dtype == dtype) {
    return x;
  }
  if (dtype == DType::Bool) {
    return test<dml::Not>(equals(x, int64_t{0}));
  }
  if (x.dtype == DType::Bool) {  // Any byte but zero is true.
    return pick(x, constant(*x.builder, int64_t{1}, dtype),
                constant(*x.builder, int64_t{0}, dtype));
  }
  if (is_float(dtype)) {
    // Before DirectML 1.10, some GPUs get casts from 64 to 16 bits wrong. What float32 rounds is
    // too large for float16 anyway.
    const bool takes_two_steps = x.dtype == DType::Int64 && dtype == DType::Float16;
    return convert(takes_two_steps ? convert(x, DType::Float32) : x, dtype);
  }
  if (is_float(x.dtype)) {
    return wrap(saturate(cast(x, DType::Float32), std::max(dtype, DType::Int32)), dtype);
  }
  return size_of(dtype) > size_of(x.dtype) ? convert(x, dtype) : wrap(x, dtype);
}

}  // namespace gpuops::directml
