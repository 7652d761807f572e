#include "reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "double.h"

namespace test_double {
namespace {

// Calls `visit(position, offset)` for each row-major position in `shape`.
template <class Visit>
void walk(const Shape& shape, const Shape& strides, long offset, Visit&& visit) {
  Shape index(shape.size());
  for (long position = 0, end = volume(shape); position < end; ++position) {
    visit(position, offset);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) {
        break;
      }
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

// Of a row-major array that is broadcast to `rank` axes.
Shape strides_of(const Shape& shape, size_t rank) {
  Shape strides(rank);
  for (long back = 1, stride = 1; back <= std::ssize(shape); stride *= shape.end()[-back++]) {
    strides.end()[-back] = shape.end()[-back] == 1 ? 0 : stride;
  }
  return strides;
}

Array read(const Array& x, const Shape& shape, const Shape& strides, long offset = 0) {
  Array y(shape);
  walk(shape, strides, offset, [&](long to, long from) { y.values[to] = x.values[from]; });
  return y;
}

// Calls `visit(position among the slices, position in the whole)`.
template <class Visit>
void walk_slices(const Shape& whole, const Array& indices, size_t axis, Visit&& visit) {
  const long inner = volume({whole.begin() + axis + 1, whole.end()});
  long position = 0;
  for (long outer = 0; outer < volume({whole.begin(), whole.begin() + axis}); ++outer) {
    for (double index : indices.values) {
      check(index >= 0 && index < whole[axis], "an index must be in range");
      for (long cell = 0; cell < inner; ++cell) {
        visit(position++, (outer * whole[axis] + long(index)) * inner + cell);
      }
    }
  }
}

// Calls `visit(input cell, tap, output cell)` for all that is not padding.
template <class Visit>
void walk_windows(const Window& window, const Shape& input, const Shape& output, Visit&& visit,
                  size_t axis = 0, long from = 0, long tap = 0, long to = 0) {
  if (axis == window.kernel.size()) {
    visit(from, tap, to);
    return;
  }
  for (long cell = 0; cell < output[2 + axis]; ++cell) {
    for (long step = 0; step < window.kernel[axis]; ++step) {
      const long seen =
          cell * window.stride[axis] + step * window.dilation[axis] - window.before[axis];
      if (seen >= 0 && seen < input[2 + axis]) {
        walk_windows(window, input, output, visit, axis + 1, from * input[2 + axis] + seen,
                     tap * window.kernel[axis] + step, to * output[2 + axis] + cell);
      }
    }
  }
}

// The axes of an array, rotated to the left.
Shape rotated(const Array& x, long count) {
  Shape axes(x.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin(), axes.begin() + count, axes.end());
  return axes;
}

void add_scaled(double* __restrict to, const double* from, double factor, long count) {
  for (long index = 0; index < count; ++index) {
    to[index] += factor * from[index];
  }
}

}  // namespace

long volume(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1L, std::multiplies());
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = a.size() > b.size() ? a : b;
  for (long back = 1; back <= long(std::min(a.size(), b.size())); ++back) {
    const auto [least, most] = std::minmax(a.end()[-back], b.end()[-back]);
    check(least == 1 || least == most, "shapes must broadcast");
    shape.end()[-back] = most;
  }
  return shape;
}

Array broadcast(const Array& x, const Shape& shape) {
  return x.shape == shape ? x : read(x, shape, strides_of(x.shape, shape.size()));
}

Array transpose(const Array& x, const Shape& permutation) {
  const Shape own = strides_of(x.shape, x.shape.size());
  Shape shape;
  Shape strides;
  for (long axis : permutation) {
    shape.push_back(x.shape[axis]);
    strides.push_back(own[axis]);
  }
  return read(x, shape, strides);
}

Array slice(const Array& x, const Shape& starts, const Shape& steps, const Shape& shape) {
  Shape strides = strides_of(x.shape, shape.size());
  const long offset = std::inner_product(starts.begin(), starts.end(), strides.begin(), 0L);
  std::ranges::transform(strides, steps, strides.begin(), std::multiplies());
  return read(x, shape, strides, offset);
}

Array concatenate(const std::vector<const Array*>& parts, size_t axis, const Shape& shape) {
  Array y(shape);
  const Shape strides = strides_of(shape, shape.size());
  long start = 0;
  for (const Array* part : parts) {
    walk(part->shape, strides, start * strides[axis],
         [&](long from, long to) { y.values[to] = part->values[from]; });
    start += part->shape[axis];
  }
  return y;
}

Array reduce(const Array& x, const Shape& shape, double start, double (*combine)(double, double)) {
  Array y(shape, start);
  walk(x.shape, strides_of(shape, shape.size()), 0,
       [&](long from, long to) { y.values[to] = combine(y.values[to], x.values[from]); });
  return y;
}

Array matrix_product(const Array& a, const Array& b) {
  const long rows = a.shape.end()[-2];
  const long depth = a.shape.back();
  const long columns = b.shape.back();
  Shape shape = a.shape;
  shape.back() = columns;
  Array y(shape);
  for (long row = 0; row < volume(shape) / columns; ++row) {
    for (long step = 0; step < depth; ++step) {
      add_scaled(&y.values[row * columns], &b.values[(row / rows * depth + step) * columns],
                 a.values[row * depth + step], columns);
    }
  }
  return y;
}

Array gather(const Array& x, const Array& indices, size_t axis) {
  Shape shape = x.shape;
  shape[axis] = volume(indices.shape);
  Array y(shape);
  walk_slices(x.shape, indices, axis, [&](long to, long from) { y.values[to] = x.values[from]; });
  return y;
}

Array scatter_add(const Array& slices, const Array& indices, size_t axis, const Shape& shape) {
  Array y(shape);
  walk_slices(shape, indices, axis,
              [&](long from, long to) { y.values[to] += slices.values[from]; });
  return y;
}

Shape Window::output_shape(const Shape& input, long channels) const {
  check(input.size() == kernel.size() + 2, "the source must have the descriptor's rank");
  Shape shape{input[0], channels};
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const long room =
        before[axis] + input[2 + axis] + after[axis] - (kernel[axis] - 1) * dilation[axis] - 1;
    check(room >= 0 && stride[axis] > 0 && dilation[axis] > 0, "a window must fit its source");
    shape.push_back(room / stride[axis] + 1);
  }
  return shape;
}

Array max_pool(const Array& x, const Window& window) {
  Array y(window.output_shape(x.shape, x.shape[1]), -INFINITY);
  const long planes = x.shape[0] * x.shape[1];
  for (long plane = 0; plane < planes; ++plane) {
    const double* source = &x.values[x.values.size() / planes * plane];
    double* best = &y.values[y.values.size() / planes * plane];
    walk_windows(window, x.shape, y.shape,
                 [&](long from, long, long to) { best[to] = std::fmax(best[to], source[from]); });
  }
  return y;
}

Array convolve(Unknown unknown, const Array& source, const Array& weights, const Array& result,
               const Window& window, long groups) {
  // With the spatial axes first, each tap is one small matrix product for each group.
  Array x = transpose(source, rotated(source, 2));
  Array w = transpose(weights, rotated(weights, 2));
  Array y = transpose(result, rotated(result, 2));
  const long batch = source.shape[0];
  const long depth = weights.shape[1];
  const long filters = weights.shape[0];
  walk_windows(window, source.shape, result.shape, [&](long from, long tap, long to) {
    for (long sample = 0; sample < batch; ++sample) {
      for (long group = 0, filter = 0; group < groups; ++group) {
        double* cell = &x.values[((from * batch + sample) * groups + group) * depth];
        for (const long end = filter + filters / groups; filter < end; ++filter) {
          double* row = &w.values[(tap * filters + filter) * depth];
          double& output = y.values[(to * batch + sample) * filters + filter];
          if (unknown == Unknown::Result) {
            output += std::transform_reduce(row, row + depth, cell, 0.0);
          } else if (unknown == Unknown::Source) {
            add_scaled(cell, row, output, depth);
          } else {
            add_scaled(row, cell, output, depth);
          }
        }
      }
    }
  });
  const Array& found = unknown == Unknown::Source ? x : unknown == Unknown::Weights ? w : y;
  return transpose(found, rotated(found, std::ssize(window.kernel)));
}

}  // namespace test_double
