#include "backends/directml/graph/shape.h"

#include <utility>

namespace gpuops::directml {
namespace {

DML_SCALAR_UNION scalar(Number number, DType dtype) {
  DML_SCALAR_UNION value{};
  write_number(number, dtype, value.Bytes);
  return value;
}

// A region as DirectML takes it: the box around it, and steps that start from its far side if they
// are negative.
struct Window {
  explicit Window(const ops::Region& region) {
    for (int axis = 0; axis < region.shape.size(); ++axis) {
      const int64_t step = region.shape[axis] > 1 ? region.step[axis] : 1;
      const int64_t reach = (region.shape[axis] - 1) * step;
      offsets.push_back(region.start[axis] + std::min<int64_t>(reach, 0));
      sizes.push_back(std::abs(reach) + 1);
      steps.push_back(step);
    }
  }

  Dims offsets;
  Dims sizes;
  Dims steps;
};

Value cut(const Value& x, const ops::Region& region) {
  const Window window(region);
  Operator node(*x.builder);
  return node.add(dml::Slice{
      .InputTensor = node.input(x),
      .OutputTensor = node.output(Layout::row_major({x.dtype, region.shape}), x.is_unsigned),
      .DimensionCount = static_cast<UINT>(x.rank()),
      .InputWindowOffsets = node.list(window.offsets),
      .InputWindowSizes = node.list(window.sizes),
      .InputWindowStrides = node.signed_list(window.steps)});
}

// Copies what a tensor cannot express. A shift is the second row of an extra axis whose stride it
// is. `shift` leads to the element that lies first in memory.
Value cut_out(const Value& x, const Layout& wanted, int64_t shift) {
  Layout read{{x.dtype, {}}, {}};
  ops::Region region;
  const auto add_axis = [&](int64_t size, int64_t stride, int64_t first, int64_t count) {
    read.shape.push_back(size);
    read.strides.push_back(std::abs(stride));
    region.start.push_back(first);
    region.step.push_back(stride < 0 ? -1 : 1);
    region.shape.push_back(count);
  };
  if (shift > 0) {
    add_axis(2, shift, 1, 1);
  }
  Layout result = wanted;
  for (int64_t axis : wanted.order()) {
    const int64_t size = wanted.shape[axis];
    if (wanted.strides[axis] == 0) {
      result.shape[axis] = 1;
    } else {
      add_axis(size, wanted.strides[axis], wanted.strides[axis] < 0 ? size - 1 : 0, size);
    }
  }
  const Value dense = cut(x.as(read), region).as(Layout::dense(result, wanted.order()));
  return broadcast(dense, wanted.shape);
}

}  // namespace

Value constant(Builder& builder, Number number, DType dtype) {
  const DML_SCALAR_UNION value = scalar(number, dtype);
  Operator node(builder);
  Value result = node.add(dml::FillConstant{.OutputTensor = node.output(TensorType{dtype, {}}),
                                            .ValueDataType = data_type(dtype),
                                            .Value = value});
  result.is_zero = std::ranges::all_of(value.Bytes, [](BYTE byte) { return byte == 0; });
  return result;
}

Value like(const Value& other, Number number) {
  return as_unsigned(constant(*other.builder, number, other.dtype), other.is_unsigned);
}

Value iota(Builder& builder, const TensorType& type) {
  Operator node(builder);
  return node.add(dml::FillSequence{.OutputTensor = node.output(type),
                                    .ValueDataType = data_type(type.dtype),
                                    .ValueStart = scalar(int64_t{0}, type.dtype),
                                    .ValueDelta = scalar(int64_t{1}, type.dtype)});
}

Value view(const Value& x, const ViewOp::View& wanted) {
  Layout layout = wanted.layout;
  if (layout.size() == 0) {
    return {layout, x.builder};
  }
  for (int axis = 0; axis < layout.rank(); ++axis) {
    int64_t& stride = layout.strides[axis];
    if (layout.shape[axis] == 1 && !std::in_range<UINT>(stride)) {
      stride = 0;
    }
  }
  const int64_t shift = wanted.shift + layout.extent().first / size_of(x.dtype);
  if (shift == 0 && layout.extent().first == 0) {
    return x.as(layout);
  }
  if (shift > 0 && layout.rank() == kMaxRank) {  // There may be no room for another axis.
    const Layout span = Layout::row_major({x.dtype, {layout.extent().count / size_of(x.dtype)}});
    return view(cut_out(x, span, shift), {layout, wanted.shift - shift});
  }
  return cut_out(x, layout, shift);
}

Value slice(const Value& x, int axis, int64_t first, int64_t count) {
  return view(x, ops::Region::whole(x.shape).along(axis, first, count).within(x));
}

Value reshape(const Value& x, const Dims& shape) {
  const std::optional<Layout> layout = x.reshaped(shape);
  return layout ? x.as(*layout) : reshape(packed(x), shape);
}

Value transpose(const Value& x, const Dims& axes) {
  return x.as(x.transposed(axes));
}

Value broadcast(const Value& x, const Dims& shape) {
  return x.as(x.broadcast_to(shape));
}

Value as_unsigned(Value x, bool is_unsigned) {
  x.is_unsigned = is_unsigned;
  return x;
}

Value copy(const Value& x, const Dims& order) {
  const Value ordered = transpose(x, order);
  Operator node(*x.builder);
  const Value result = node.add(
      dml::Identity{.InputTensor = node.input(ordered),
                    .OutputTensor = node.output(Layout::row_major(ordered), x.is_unsigned)});
  return result.as(Layout::dense(x, order));
}

Value packed(const Value& x) {
  return x.is_row_major() ? x.as(Layout::row_major(x)) : copy(x, Dims::range(x.rank()));
}

Value embed(const Value& x, const ops::Region& region, const Dims& shape) {
  if (x.rank() == 0) {
    return x;
  }
  const Window window(region);
  Operator node(*x.builder);
  return node.add(dml::SliceGrad{.InputGradientTensor = node.input(x),
                                 .OutputGradientTensor = node.output(TensorType{x.dtype, shape}),
                                 .DimensionCount = static_cast<UINT>(x.rank()),
                                 .InputWindowOffsets = node.list(window.offsets),
                                 .InputWindowSizes = node.list(window.sizes),
                                 .InputWindowStrides = node.signed_list(window.steps)});
}

Value concatenate(const Values& parts, int axis) {
  if (parts.size() == 1) {
    return parts[0];
  }
  TensorType type{parts[0].dtype, parts[0].shape.with(axis, 0)};
  for (const Value& part : parts) {
    type.shape[axis] += part.shape[axis];
  }
  Operator node(*parts[0].builder);
  return node.add(dml::Join{.InputCount = static_cast<UINT>(parts.size()),
                            .InputTensors = node.inputs(parts),
                            .OutputTensor = node.output(type),
                            .Axis = static_cast<UINT>(axis)});
}

}  // namespace gpuops::directml
