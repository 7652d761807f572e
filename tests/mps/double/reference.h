// The double's arithmetic: plain loops in float64, which share nothing with the library.
#pragma once

#include <functional>
#include <vector>

namespace test_double {

using Shape = std::vector<long>;

long volume(const Shape& shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);

// Row-major.
struct Array {
  explicit Array(const Shape& shape = {}, double value = 0)
      : shape(shape), values(volume(shape), value) {}

  Shape shape;
  std::vector<double> values;
};

Array broadcast(const Array& x, const Shape& shape);
Array transpose(const Array& x, const Shape& permutation);
Array slice(const Array& x, const Shape& starts, const Shape& steps, const Shape& shape);
Array concatenate(const std::vector<const Array*>& parts, size_t axis, const Shape& shape);
Array reduce(const Array& x, const Shape& shape, double start, double (*combine)(double, double));
Array matrix_product(const Array& a, const Array& b);
Array gather(const Array& x, const Array& indices, size_t axis);
Array scatter_add(const Array& slices, const Array& indices, size_t axis, const Shape& shape);

// Over the spatial axes of an array that has its batch first and its channels second.
struct Window {
  Shape output_shape(const Shape& input, long channels) const;

  Shape kernel;
  Shape stride;
  Shape dilation;
  Shape before;
  Shape after;
};

// Like MPS's, this passes over NaN.
Array max_pool(const Array& x, const Window& window);

// Given two of a convolution's arrays, and zeros for the `unknown` one, returns that one.
enum class Unknown { Source, Weights, Result };
Array convolve(Unknown unknown, const Array& source, const Array& weights, const Array& result,
               const Window& window, long groups);

}  // namespace test_double
