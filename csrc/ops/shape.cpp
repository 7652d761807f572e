#include "ops/shape.h"

#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace gpuops::ops {
namespace {

template <class Kind>
Array apply_view(Kind op, const Array& x, const Dims& shape) {
  return apply_op(std::move(op), {x}, {x.dtype(), shape});
}

bool fits(const Region& region, const Dims& shape) {
  const int rank = shape.size();
  if (region.start.size() != rank || region.step.size() != rank || region.shape.size() != rank) {
    return false;
  }
  for (int axis = 0; axis < rank; ++axis) {
    const auto inside = [&](double index) { return index >= 0 && index < double(shape[axis]); };
    const double first = double(region.start[axis]);
    const double last = first + double(region.shape[axis] - 1) * double(region.step[axis]);
    if (region.shape[axis] < 0 || (region.shape[axis] > 0 && !(inside(first) && inside(last)))) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::optional<ViewOp::View> Reshape::view(const Layout& input) const {
  const std::optional<Layout> layout = input.reshaped(shape);
  return layout ? std::optional(View{*layout}) : std::nullopt;
}

std::optional<Arrays> Reshape::gradient(const Backward& use) const {
  return Arrays{reshape(use.cotangents[0], use.inputs[0].shape())};
}

std::optional<ViewOp::View> Broadcast::view(const Layout& input) const {
  return View{input.broadcast_to(shape)};
}

std::optional<Arrays> Broadcast::gradient(const Backward& use) const {
  return Arrays{sum_to(use.cotangents[0], use.inputs[0].shape())};
}

std::optional<ViewOp::View> Transpose::view(const Layout& input) const {
  return View{input.transposed(axes)};
}

std::optional<Arrays> Transpose::gradient(const Backward& use) const {
  return Arrays{transpose(use.cotangents[0], inverse_permutation(axes))};
}

Region Region::whole(const Dims& shape) {
  return {Dims::filled(shape.size(), 0), Dims::filled(shape.size(), 1), shape};
}

Region Region::along(int axis, int64_t first, int64_t count, int64_t stride) const {
  return {start.with(axis, first), step.with(axis, stride), shape.with(axis, count)};
}

ViewOp::View Region::within(const Layout& layout) const {
  ViewOp::View view{{{layout.dtype, shape}, layout.strides}, dot(start, layout.strides)};
  for (int axis = 0; axis < shape.size(); ++axis) {
    view.layout.strides[axis] *= shape[axis] > 1 ? step[axis] : 1;
  }
  return view;
}

void Region::describe(Description& description) const {
  description.add("start", start).add("step", step).add("shape", shape);
}

std::optional<Arrays> Slice::gradient(const Backward& use) const {
  return Arrays{embed(use.cotangents[0], region, use.inputs[0].shape())};
}

std::optional<Arrays> Embed::gradient(const Backward& use) const {
  const Array& dy = use.cotangents[0];
  const auto fill_gradient = [&] {
    const Array inside = embed(full(use.inputs[0].type(), 1.0), region, dy.shape());
    return sum_to(pick(inside, 0, dy), {});
  };
  return Arrays{slice(dy, region), use.if_wanted(1, fill_gradient)};
}

std::optional<Arrays> Concatenate::gradient(const Backward& use) const {
  Arrays gradients;
  int64_t first = 0;
  for (const Array& input : use.inputs) {
    gradients.push_back(slice(use.cotangents[0], axis, first, input.shape(axis)));
    first += input.shape(axis);
  }
  return gradients;
}

int normalize_axis(int64_t axis, int rank, const char* name) {
  require(axis >= -rank && axis < rank, name, " is ", axis, ", but the array has ", rank, " axes");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[result.size() - shorter.size() + axis];
    if (size == 1) {
      size = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != size) {
      return std::nullopt;
    }
  }
  return result;
}

Dims along_axis(int rank, int axis, int64_t size) {
  return Dims::filled(rank, 1).with(axis, size);
}

Array reshape(const Array& x, Dims shape) {
  const Dims asked = shape;
  int64_t* unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) {
    *unknown = 1;
  }
  require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }),
          "shape may hold one -1 and no other negative size, got ", asked);
  check_size(shape);
  const int64_t known = shape.product();
  if (unknown != shape.end() && known > 0) {
    *unknown = x.size() / known;
  }
  require(shape.product() == x.size() && (unknown == shape.end() || known > 0), "x of shape ",
          x.shape(), " cannot take the shape ", asked);
  return shape == x.shape() ? x : apply_view(Reshape(shape), x, shape);
}

Array broadcast_to(const Array& x, const Dims& shape) {
  if (shape == x.shape()) {
    return x;
  }
  require(broadcast_shapes(x.shape(), shape) == shape && std::ranges::min(shape) >= 0,
          "x of shape ", x.shape(), " does not broadcast to the shape ", shape);
  return apply_view(Broadcast(shape), x, shape);
}

Array transpose(const Array& x, const std::optional<Dims>& axes) {
  const Dims identity = Dims::range(x.rank());
  Dims order = axes.value_or(identity);
  if (!axes) {
    std::ranges::reverse(order);
  }
  for (int64_t& axis : order) {
    axis += axis < 0 ? x.rank() : 0;
  }
  require(std::ranges::is_permutation(order, identity), "axes must name each of the ", x.rank(),
          " axes of x once, got ", axes.value_or(order));
  return order == identity ? x : apply_view(Transpose(order), x, x.shape().select(order));
}

Array swap_axes(const Array& x, int first, int second) {
  Dims axes = Dims::range(x.rank());
  std::swap(axes[normalize_axis(first, x.rank())], axes[normalize_axis(second, x.rank())]);
  return transpose(x, axes);
}

Array slice(const Array& x, const Region& region) {
  require(fits(region, x.shape()), "the slice does not fit in x of shape ", x.shape());
  const bool is_whole = region.shape == x.shape() && region.step == Dims::filled(x.rank(), 1);
  return is_whole ? x : apply_view(Slice(region), x, region.shape);
}

Array slice(const Array& x, int axis, int64_t first, int64_t count) {
  return slice(x, Region::whole(x.shape()).along(normalize_axis(axis, x.rank()), first, count));
}

Array row(const Array& x, int64_t position) {
  return reshape(slice(x, 0, position, 1), x.shape().from(1));
}

Array embed(const Array& x, const Region& region, const Dims& shape, const Array& fill) {
  const Array value = fill ? astype(fill, x.dtype()) : scalar(int64_t{0}, x.dtype());
  if (x.size() == 0) {
    return copy(broadcast_to(value, shape));
  }
  return apply_op(Embed(region), {x, value}, {x.dtype(), shape});
}

Array pad(const Array& x, const Dims& before, const Dims& after, const Array& fill) {
  require(before.size() == x.rank() && after.size() == x.rank(),
          "pad_width must have one pair for each of the ", x.rank(), " axes of x");
  require(!fill || fill.rank() == 0, "constant_values must be one number");
  Region region = Region::whole(x.shape());
  region.start = before;
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(std::min(before[axis], after[axis]) >= 0, "pad_width must not be negative, got ",
            Dims{before[axis], after[axis]});
    check_size({std::max(before[axis], after[axis])});
    shape[axis] += before[axis] + after[axis];
  }
  return embed(x, region, shape, fill);
}

Array concatenate(Arrays arrays, int64_t axis) {
  require(!arrays.empty(), "arrays must hold at least one array");
  const int along = normalize_axis(axis, arrays[0].rank());
  std::vector<Named> named;
  for (Array& array : arrays) {
    named.push_back({named.empty() ? "one of arrays" : "another", array});
  }
  TensorType result{common_type(named), arrays[0].shape().with(along, 0)};
  Arrays parts;
  for (const Array& array : arrays) {
    require(array.rank() == result.rank() &&
                array.shape().with(along, 0) == result.shape.with(along, 0),
            "arrays may differ only along axis ", axis, ", got shapes ", arrays[0].shape(), " and ",
            array.shape());
    result.shape[along] += array.shape(along);
    if (array.size() > 0) {
      parts.push_back(astype(array, result.dtype));
    }
  }
  return apply_op(Concatenate(along), parts.empty() ? arrays : parts, result);
}

Array stack(const Arrays& arrays) {
  Arrays rows;
  for (const Array& array : arrays) {
    rows.push_back(reshape(array, join({1}, array.shape())));
  }
  return rows.size() == 1 ? rows[0] : concatenate(rows, 0);
}

}  // namespace gpuops::ops
