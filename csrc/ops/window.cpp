#include "ops/window.h"

namespace gpuops::ops {

Dims per_axis(const char* name, const Dims& values, int rank, int64_t lowest) {
  constexpr int64_t kHighest = INT32_MAX;
  require(values.size() == 1 || values.size() == rank, name,
          " must have one entry, or one for each of the ", rank, " spatial axes, got ",
          values.size());
  for (int64_t value : values) {
    require(value >= lowest && value <= kHighest, name, " must be from ", lowest, " to ", kHighest,
            ", got ", value);
  }
  return values.size() == rank ? values : Dims::filled(rank, values[0]);
}

Window Window::make(const Dims& kernel, const Dims& stride, const Dims& dilation) {
  const int rank = kernel.size();
  return {per_axis("kernel", kernel, rank, 1), per_axis("stride", stride, rank, 1),
          per_axis("dilation", dilation, rank, 1), Dims::filled(rank, 0), Dims::filled(rank, 0)};
}

Window Window::padded(const Padding& padding, const Dims& input) const {
  Window result = *this;
  result.before = per_axis("padding", padding.before, rank(), 0);
  result.after = per_axis("padding", padding.after, rank(), 0);
  for (int axis = 0; padding.same && axis < rank(); ++axis) {
    const int64_t needed = (ceil_div(input[axis], stride[axis]) - 1) * stride[axis] + reach(axis);
    const int64_t total = std::max<int64_t>(needed - input[axis], 0);
    result.before[axis] = total / 2;
    result.after[axis] = total - total / 2;
  }
  return result;
}

Dims Window::output_shape(const Dims& input, int64_t channels) const {
  Dims output{input[0], channels};
  Dims padded_shape = input;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t size = padded_shape[2 + axis] += before[axis] + after[axis];
    require(input[2 + axis] > 0 && size >= reach(axis), "the kernel reaches over ", reach(axis),
            " cells along spatial axis ", axis, ", but x of shape ", input, " has ",
            input[2 + axis], ", or ", size, " with padding");
    output.push_back((size - reach(axis)) / stride[axis] + 1);
  }
  check_size(padded_shape);
  return output;
}

void Window::describe(Description& description) const {
  description.add("kernel", kernel).add("stride", stride).add("dilation", dilation);
  description.add("pad_before", before).add("pad_after", after);
}

Array Window::pad(const Array& x, const Array& fill) const {
  return std::ranges::max(join(before, after)) == 0
             ? x
             : ops::pad(x, join({0, 0}, before), join({0, 0}, after), fill);
}

Region Window::seen_by(const Dims& tap, const Dims& padded_shape, const Dims& output_shape) const {
  Region region = Region::whole(padded_shape);
  for (int axis = 0; axis < rank(); ++axis) {
    region =
        region.along(2 + axis, tap[axis] * dilation[axis], output_shape[2 + axis], stride[axis]);
  }
  return region;
}

Region Window::unpadded(const Dims& input_shape) const {
  return {join({0, 0}, before), Dims::filled(input_shape.size(), 1), input_shape};
}

Dims WindowOp::result_order(std::span<const Layout> inputs, const Result& result) const {
  const Dims last = channels_last(result.rank());
  return inputs[0].order() == last ? last : Dims::range(result.rank());
}

}  // namespace gpuops::ops
