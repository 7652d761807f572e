// Reductions and pooling. In a maximum, NaN loses.
#include "window.h"

namespace {

bool exceeds(const Tensor& tensor, Cell a, Cell b) {
  return tensor.is(kFloats) ? a.real > b.real || std::isnan(b.real) : a.whole > b.whole;
}

Kernel reduce(const DML_REDUCE_OPERATOR_DESC& op) {
  const bool is_sum = op.Function == DML_REDUCE_FUNCTION_SUM;
  rule(is_sum || op.Function == DML_REDUCE_FUNCTION_MAX, "the double has only SUM and MAX");
  const Tensor x(op.InputTensor, is_sum ? kFloats | kWideIntegers : kAnyType & ~kUInt64);
  const Tensor y(op.OutputTensor, 1 << x.type);
  rule(op.AxisCount > 0, "a reduction must have an axis");
  Sizes sizes = x.sizes;
  Sizes strides = packed_strides(y.sizes);
  for (int64_t axis : list(op.Axes, op.AxisCount)) {
    rule(axis < std::ssize(sizes) && x.rank() == y.rank(), "an axis must be one of the tensors'");
    sizes[axis] = 1;
    strides[axis] = 0;
  }
  rule(y.sizes == sizes, "the output must have size 1 along the axes, and else the input's sizes");
  return {{x}, {y}, [=](const Arrays& in) {
            const Cell lowest = x.is(kFloats) ? Cell{.real = -INFINITY} : Cell{.whole = INT64_MIN};
            Arrays out{Array(y.count(), is_sum ? Cell{} : lowest)};
            const Cell* next = in[0].data();
            for (int64_t place : offsets(x.sizes, strides)) {
              const Cell cell = *next++;
              Cell& total = out[0][place];
              if (!is_sum) {
                total = exceeds(x, cell, total) ? cell : total;
              } else if (x.is(kFloats)) {
                total.real += cell.real;
              } else {
                total.whole = uint64_t(total.whole) + uint64_t(cell.whole);
              }
            }
            return out;
          }};
}

// For each window, the place in x of its first largest cell.
Sizes winners(const Window& window, const Tensor& x, const Tensor& y, const Array& cells) {
  const int64_t image = product(spatial(x.sizes));
  const int64_t windows = product(spatial(y.sizes));
  Sizes places(y.count(), -1);
  for (int64_t plane = 0; plane < x.count() / image; ++plane) {
    window.for_each_tap(y.sizes, x.sizes, [&](int64_t at, int64_t, int64_t cell) {
      int64_t& best = places[plane * windows + at];
      const int64_t place = plane * image + cell;
      best = best < 0 || exceeds(x, cells[place], cells[best]) ? place : best;
    });
  }
  rule(std::ranges::min(places) >= 0, "each window of a pool must hold a cell");
  return places;
}

template <class Descriptor>
Window pool_window(const Descriptor& op, const Tensor& x, const Tensor& y) {
  const Window window(op, list(op.WindowSize, op.DimensionCount));
  rule(y.sizes == window.output_sizes(x.sizes, x.sizes.at(1)), "wrong output sizes for a pool");
  return window;
}

Kernel max_pool(const DML_MAX_POOLING2_OPERATOR_DESC& op) {
  const Tensor x(op.InputTensor, kFloats | kBytes);
  const Tensor y(op.OutputTensor, 1 << x.type);
  rule(!op.OutputIndicesTensor, "the double gives no indices");
  return {{x}, {y}, [=, window = pool_window(op, x, y)](const Arrays& in) {
            Arrays out(1);
            for (int64_t place : winners(window, x, y, in[0])) {
              out[0].push_back(in[0][place]);
            }
            return out;
          }};
}

Kernel max_pool_grad(const DML_MAX_POOLING_GRAD_OPERATOR_DESC& op) {
  const Tensor x(op.InputTensor, kFloats);
  const Tensor dy(op.InputGradientTensor, 1 << x.type);
  const Tensor dx(op.OutputGradientTensor, 1 << x.type);
  rule(x.rank() == 4 && dx.sizes == x.sizes, "the input and its gradient must be 4-D, and alike");
  return {{x, dy}, {dx}, [=, window = pool_window(op, x, dy)](const Arrays& in) {
            Arrays out{Array(x.count())};
            const Cell* next = in[1].data();
            for (int64_t place : winners(window, x, dy, in[0])) {
              out[0][place].real += next++->real;
            }
            return out;
          }};
}

}  // namespace

std::optional<Kernel> reduction_kernel(const DML_OPERATOR_DESC& op) {
  switch (op.Type) {
    case DML_OPERATOR_REDUCE:
      return reduce(fields<DML_REDUCE_OPERATOR_DESC>(op));
    case DML_OPERATOR_MAX_POOLING2:
      return max_pool(fields<DML_MAX_POOLING2_OPERATOR_DESC>(op));
    case DML_OPERATOR_MAX_POOLING_GRAD:
      return max_pool_grad(fields<DML_MAX_POOLING_GRAD_OPERATOR_DESC>(op));
    default:
      return std::nullopt;
  }
}
