#include "ops/index.h"

#include "ops/elementwise.h"
#include "ops/shape.h"

namespace gpuops::ops {
namespace {

struct CheckBounds final : HostOp {
  explicit CheckBounds(const Bounds& bounds) : bounds(bounds) {}
  std::string_view name() const override { return "check_bounds"; }

  void describe(Description& description) const override {
    description.add("op", bounds.op).add("argument", bounds.argument);
    description.add("lowest", bounds.lowest).add("highest", bounds.highest);
    description.add("also", bounds.also_allowed.value_or(bounds.lowest));
  }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override {
    bounds.copy(inputs[0], outputs[0]);
  }

  Bounds bounds;
};

}  // namespace

std::optional<Arrays> Gather::gradient(const Backward& use) const {
  return Arrays{scatter(use.cotangents[0], use.inputs[1], axis, use.inputs[0].shape(axis))};
}

std::optional<Arrays> Scatter::gradient(const Backward& use) const {
  return Arrays{gather(use.cotangents[0], use.inputs[1], axis)};
}

std::span<const int64_t> Bounds::copy(const Tensor& from, const Tensor& to) const {
  const std::span values(to.data<int64_t>(), static_cast<size_t>(to.size()));
  std::copy_n(from.data<int64_t>(), values.size(), values.data());
  for (int64_t value : values) {
    if ((value < lowest || value > highest) && value != also_allowed) [[unlikely]] {
      throw Error(ErrorKind::Value,
                  text(argument, " must be from ", lowest, " to ", highest, ", got ", value))
          .in(op);
    }
  }
  return values;
}

Array iota(const Dims& shape) {
  return apply_op(Iota(), {}, {DType::Int64, shape});
}

Array checked(const Array& x, const Bounds& bounds) {
  const Array values = as_indices(bounds.argument, x);
  return apply_op(CheckBounds(bounds), {values}, values.type());
}

Array gather(const Array& x, const Array& indices, int axis) {
  return apply_op(Gather(axis), {x, indices}, {x.dtype(), x.shape().with(axis, indices.size())});
}

Array scatter(const Array& slices, const Array& indices, int axis, int64_t size) {
  return apply_op(Scatter(axis), {slices, indices},
                  {slices.dtype(), slices.shape().with(axis, size)});
}

Array take(const Array& x, const Array& indices, const std::optional<int64_t>& axis) {
  const Array source = axis ? x : reshape(x, {x.size()});
  const int along = normalize_axis(axis.value_or(0), source.rank());
  const int64_t size = source.shape(along);
  require(size > 0 || indices.size() == 0, "indices must be empty, since axis ", along, " of x is");
  const Array flat =
      checked(reshape(indices, {indices.size()}), {"take", "indices", -size, size - 1});
  const Dims& shape = source.shape();
  return reshape(gather(source, pick(flat < 0, flat + size, flat), along),
                 join(join(shape.first(along), indices.shape()), shape.from(along + 1)));
}

}  // namespace gpuops::ops
