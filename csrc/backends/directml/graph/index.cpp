// Gather, and its transpose.
#include "backends/directml/graph/map.h"
#include "backends/directml/graph/nodes.h"

namespace gpuops::directml {
namespace {

struct Sorted {
  Value keys;
  Value positions;
};

// Stable. `beyond` exceeds every key, and is there since the operator takes fewer than it is given.
Sorted sort(const Value& keys, int64_t beyond) {
  const Value padded = concatenate({keys, broadcast(like(keys, beyond), {1})}, 0);
  const Layout layout = Layout::row_major(keys);
  Operator node(*keys.builder);
  node.add(dml::TopK{.InputTensor = node.input(padded),
                     .OutputValueTensor = node.output(layout),
                     .OutputIndexTensor = node.output(layout, true),
                     .Axis = 0,
                     .K = static_cast<UINT>(keys.size()),
                     .AxisDirection = DML_AXIS_DIRECTION_INCREASING});
  return {node.outputs()[0], node.outputs()[1]};
}

// Moves the elements along an axis, forwards or backwards, and lets zeros in behind.
Value shifted(const Value& x, int axis, int64_t by) {
  const int64_t kept = x.shape[axis] - std::abs(by);
  const auto region = ops::Region::whole(x.shape).along(axis, std::max<int64_t>(by, 0), kept);
  return embed(slice(x, axis, std::max<int64_t>(-by, 0), kept), region, x.shape);
}

// Whether each key equals the one `distance` places before it.
Value repeats(const Value& keys, int64_t distance) {
  const int64_t count = keys.size() - distance;
  const Value same = test<dml::Equals>(slice(keys, 0, distance, count), slice(keys, 0, 0, count));
  return embed(same, ops::Region::whole(keys.shape).along(0, distance, count), keys.shape);
}

// Leaves in the last slice of each run of equal keys the sum of that run.
Value sum_runs(Value slices, const Value& keys, int axis) {
  const Dims along = ops::along_axis(slices.rank(), axis, keys.size());
  for (int64_t distance = 1; distance < keys.size(); distance *= 2) {
    const Value sum = elementwise(Function::Add, {slices, shifted(slices, axis, distance)});
    slices = pick(reshape(repeats(keys, distance), along), sum, slices);
  }
  return slices;
}

// For each of `size` keys its last position among the sorted ones, or their count if it is absent.
Value last_positions(const Value& keys, int64_t size) {
  const int64_t count = keys.size();
  const Value positions = iota(*keys.builder, keys);
  // No two updates may go to one place, so each that is not wanted has its own, past the end.
  const Value targets = count == 1 ? keys
                                   : pick(shifted(repeats(keys, 1), 0, -1),
                                          compute<dml::Add>(positions, like(keys, size)), keys);
  const Value absent = packed(broadcast(like(keys, count), {size + count}));
  Operator node(*keys.builder);
  const Value table = node.add(dml::Scatter{.InputTensor = node.input(absent),
                                            .IndicesTensor = node.input(targets),
                                            .UpdatesTensor = node.input(positions),
                                            .OutputTensor = node.output(absent.type()),
                                            .Axis = 0});
  return slice(table, 0, 0, size);
}

}  // namespace

Value gather(const Value& x, const Value& indices, int axis) {
  const Value row = reshape(indices, ops::along_axis(x.rank(), x.rank() - 1, indices.size()));
  Operator node(*x.builder);
  return node.add(dml::Gather{
      .InputTensor = node.input(x),
      .IndicesTensor = node.input(row),
      .OutputTensor = node.output(TensorType{x.dtype, x.shape.with(axis, indices.size())}),
      .Axis = static_cast<UINT>(axis),
      .IndexDimensions = 1});
}

// DirectML's scatter overwrites. To add instead, slices are sorted by their index and summed in a
// fixed order. Unlike a product with a one-hot matrix, this keeps a NaN in its own place.
Value scatter(const Value& slices, const Value& indices, int axis, int64_t size) {
  if (size + indices.size() > range_of(DType::Int32).highest) {
    fail(ErrorKind::Unsupported, "DirectML cannot scatter along an axis of size ", size);
  }
  const auto [keys, positions] = sort(cast(indices, DType::Int32), size);
  const Value sums = sum_runs(gather(slices, positions, axis), keys, axis);
  const Value with_zeros =
      embed(sums, ops::Region::whole(sums.shape), sums.shape.with(axis, keys.size() + 1));
  return gather(with_zeros, last_positions(keys, size), axis);
}

}  // namespace gpuops::directml
