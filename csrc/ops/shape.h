// Ops that move elements without changing them.
#pragma once

#include "core/dispatch.h"

namespace gpuops::ops {

// An op whose only attribute is the shape of its result.
struct ToShape : ViewOp {
  explicit ToShape(const Dims& shape) : shape(shape) {}
  void describe(Description& description) const override { description.add("shape", shape); }

  Dims shape;
};

struct Reshape final : ToShape {
  using ToShape::ToShape;
  std::string_view name() const override { return "reshape"; }
  std::optional<View> view(const Layout& input) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;
};

struct Broadcast final : ToShape {
  using ToShape::ToShape;
  std::string_view name() const override { return "broadcast_to"; }
  std::optional<View> view(const Layout& input) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;
};

struct Transpose final : ViewOp {
  explicit Transpose(const Dims& axes) : axes(axes) {}
  std::string_view name() const override { return "transpose"; }
  void describe(Description& description) const override { description.add("axes", axes); }
  std::optional<View> view(const Layout& input) const override;
  std::optional<Arrays> gradient(const Backward& use) const override;

  Dims axes;
};

// The elements at start + index * step, for every index into shape.
struct Region {
  Dims start;
  Dims step;
  Dims shape;

  static Region whole(const Dims& shape);
  // The same along one axis only.
  Region along(int axis, int64_t first, int64_t count, int64_t stride = 1) const;
  ViewOp::View within(const Layout& layout) const;
  void describe(Description& description) const;
};

struct Slice final : ViewOp {
  explicit Slice(const Region& region) : region(region) {}
  std::string_view name() const override { return "slice"; }
  void describe(Description& description) const override { region.describe(description); }
  std::optional<View> view(const Layout& input) const override { return region.within(input); }
  std::optional<Arrays> gradient(const Backward& use) const override;

  Region region;
};

// Puts the first input in a region of the result, and the second, a scalar, everywhere else.
struct Embed final : Op {
  explicit Embed(const Region& region) : region(region) {}
  std::string_view name() const override { return "pad"; }
  void describe(Description& description) const override { region.describe(description); }
  std::optional<Arrays> gradient(const Backward& use) const override;
  bool computes() const override { return false; }

  Region region;
};

struct Concatenate final : Op {
  explicit Concatenate(int axis) : axis(axis) {}
  std::string_view name() const override { return "concatenate"; }
  void describe(Description& description) const override { description.add("axis", axis); }
  std::optional<Arrays> gradient(const Backward& use) const override;
  bool computes() const override { return false; }

  int axis;
};

// Checks an axis, and counts it from the front.
int normalize_axis(int64_t axis, int rank, const char* name = "axis");
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);
// The shape of rank `rank` that has `size` along `axis` and 1 elsewhere.
Dims along_axis(int rank, int axis, int64_t size);

// One size may be -1.
Array reshape(const Array& x, Dims shape);
Array broadcast_to(const Array& x, const Dims& shape);
// Without axes, reverses them.
Array transpose(const Array& x, const std::optional<Dims>& axes = std::nullopt);
Array swap_axes(const Array& x, int first, int second);
Array slice(const Array& x, const Region& region);
Array slice(const Array& x, int axis, int64_t first, int64_t count);
// x[position], along the first axis.
Array row(const Array& x, int64_t position);
// Without `fill`, zeros go around the region.
Array embed(const Array& x, const Region& region, const Dims& shape, const Array& fill = {});
Array pad(const Array& x, const Dims& before, const Dims& after, const Array& fill = {});
Array concatenate(Arrays arrays, int64_t axis);
// Along a new first axis.
Array stack(const Arrays& arrays);

}  // namespace gpuops::ops
