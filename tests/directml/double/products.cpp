// Matrix products and convolutions.
#include "window.h"

namespace {

using Reals = std::vector<double>;

// The elements at `offsets(sizes, strides)`.
Reals rearranged(const Array& array, const Sizes& sizes, const Sizes& strides) {
  Reals result;
  result.reserve(array.size());
  for (int64_t place : offsets(sizes, strides)) {
    result.push_back(array[place].real);
  }
  return result;
}

// to += from * matrix, for a row-major matrix.
void add_product(const double* from, const double* matrix, double* __restrict to, int64_t rows,
                 int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[column] += from[row] * matrix[row * columns + column];
    }
  }
}

// The sizes and strides of a GEMM operand after its transform.
std::pair<Sizes, Sizes> transformed(const Tensor& x, DML_MATRIX_TRANSFORM transform) {
  rule(x.rank() == 4, "GEMM takes 4-D tensors");
  UINT64 distinct_bytes = x.is(kFloat32) ? 4 : 2;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    distinct_bytes *= x.strides[axis] == 0 ? 1 : x.sizes[axis];
  }
  rule(x.bytes < distinct_bytes + 4, "before DirectML 1.13, GEMM has a fault with padding");
  std::pair result{x.sizes, packed_strides(x.sizes)};
  if (transform == DML_MATRIX_TRANSFORM_TRANSPOSE) {
    std::swap(result.first[2], result.first[3]);
    std::swap(result.second[2], result.second[3]);
  }
  return result;
}

Kernel gemm(const DML_GEMM_OPERATOR_DESC& op) {
  const Tensor a(op.ATensor, kFloats);
  const Tensor b(op.BTensor, 1 << a.type);
  const Tensor y(op.OutputTensor, 1 << a.type);
  rule(!op.CTensor, "the double has no CTensor");
  const auto left = transformed(a, op.TransA);
  const auto right = transformed(b, op.TransB);
  const int64_t rows = left.first[2];
  const int64_t depth = left.first[3];
  const int64_t columns = right.first[3];
  rule(right.first == Sizes{a.sizes[0], a.sizes[1], depth, columns} &&
           y.sizes == Sizes{a.sizes[0], a.sizes[1], rows, columns},
       "GEMM takes (M, K) and (K, N) to (M, N), with equal leading sizes");
  const auto run = [=, alpha = op.Alpha,
                    activate = fused_activation(op.FusedActivation)](const Arrays& in) {
    const Reals from = rearranged(in[0], left.first, left.second);
    const Reals matrices = rearranged(in[1], right.first, right.second);
    Arrays out(1);
    for (int64_t row = 0; row < a.count() / depth; ++row) {
      Reals sums(columns);
      add_product(&from[row * depth], &matrices[row / rows * depth * columns], sums.data(), depth,
                  columns);
      for (double sum : sums) {
        out[0].push_back({.real = activate(alpha * sum)});
      }
    }
    return out;
  };
  return {{a, b, std::nullopt}, {y}, run};
}

// A cross-correlation from x to y, or backwards its transpose.
struct Convolution {
  void check(const Sizes& output_padding) const {
    rule(groups > 0 && w.sizes[0] % groups == 0, "GroupCount must divide the filter's first size");
    rule(groups == 1 || feature_level() >= 0x5100, "DirectML 1.8.0 has a fault with groups");
    rule(x.rank() == w.rank() && x.sizes[1] == (is_forward ? w.sizes[1] * groups : w.sizes[0]),
         "the input must have the filter's rank and channels");
    Sizes sizes = is_forward ? window.output_sizes(x.sizes, w.sizes[0])
                             : Sizes{x.sizes[0], w.sizes[1] * groups};
    for (size_t axis = 0; axis < output_padding.size(); ++axis) {
      if (!is_forward) {
        sizes.push_back((x.sizes[2 + axis] - 1) * window.strides[axis] + window.reach(axis) -
                        window.start[axis] - window.end[axis]);
      }
      rule(sizes[2 + axis] > 0, "padding must leave some output");
      sizes[2 + axis] += output_padding[axis];
    }
    rule(y.sizes == sizes, "wrong output sizes for a convolution");
  }

  void check_per_channel(const OptionalTensor& tensor, bool may_be_single) const {
    Sizes sizes(x.rank(), 1);
    sizes[1] = tensor && may_be_single && tensor->count() == 1 ? 1 : y.sizes[1];
    rule(!tensor || tensor->sizes == sizes, "a tensor by channel must be {1, channels, 1, ...}");
  }

  // Row-major in y's sizes. `computed` has those sizes without the output padding.
  Array sums(const Array& x_cells, const Array& w_cells, const Sizes& computed) const {
    const int64_t taps = product(window.kernel);
    const int64_t from = x.sizes[1] / groups;
    const int64_t to = y.sizes[1] / groups;
    const int64_t x_area = product(spatial(x.sizes));
    const int64_t y_area = product(spatial(y.sizes));
    // Everything with its channels last.
    const Reals images =
        rearranged(x_cells, {x.sizes[0], x_area, x.sizes[1]}, {x_area * x.sizes[1], 1, x_area});
    const Reals filters = rearranged(w_cells, {taps, groups, from, to},
                                     is_forward ? Sizes{1, to * from * taps, taps, from * taps}
                                                : Sizes{1, to * from * taps, to * taps, taps});
    Reals results(y.count());
    const auto add = [&](int64_t at, int64_t tap, int64_t cell) {
      for (int64_t image = 0; image < x.sizes[0]; ++image) {
        const double* source = &images[(image * x_area + (is_forward ? cell : at)) * x.sizes[1]];
        double* target = &results[(image * y_area + (is_forward ? at : cell)) * y.sizes[1]];
        for (int64_t group = 0; group < groups; ++group) {
          add_product(source + group * from, &filters[(tap * groups + group) * from * to],
                      target + group * to, from, to);
        }
      }
    };
    window.for_each_tap(is_forward ? y.sizes : x.sizes, is_forward ? x.sizes : y.sizes, add);

    Array cells(y.count());
    const Sizes places = offsets(spatial(computed), packed_strides(spatial(y.sizes)));
    for (int64_t plane = 0, channels = y.sizes[1]; plane < y.count() / y_area; ++plane) {
      for (int64_t at : places) {
        cells[plane * y_area + at].real =
            results[(plane / channels * y_area + at) * channels + plane % channels];
      }
    }
    return cells;
  }

  Tensor x;
  Tensor w;
  Tensor y;
  Window window;
  int64_t groups;
  bool is_forward;
};

Kernel convolution(const DML_CONVOLUTION_OPERATOR_DESC& op) {
  const Tensor x(op.InputTensor, kFloats);
  const Tensor w(op.FilterTensor, 1 << x.type);
  const OptionalTensor bias = optional_tensor(op.BiasTensor, 1 << x.type);
  const Tensor y(op.OutputTensor, 1 << x.type);
  rule(op.Mode == DML_CONVOLUTION_MODE_CROSS_CORRELATION, "the double has only cross-correlation");
  const Convolution conv{x,
                         w,
                         y,
                         {op, spatial(w.sizes)},
                         op.GroupCount,
                         op.Direction == DML_CONVOLUTION_DIRECTION_FORWARD};
  const Sizes output_padding = list(op.OutputPadding, op.DimensionCount);
  conv.check(output_padding);
  conv.check_per_channel(bias, false);
  Sizes computed = y.sizes;
  std::ranges::transform(spatial(y.sizes), output_padding, computed.begin() + 2, std::minus());
  rule(!op.FusedActivation || computed == y.sizes,
       "it is not documented whether output padding gets the activation");

  const auto run = [=, activate = fused_activation(op.FusedActivation)](const Arrays& in) {
    Arrays out{conv.sums(in[0], in[1], computed)};
    const int64_t area = product(spatial(y.sizes));
    for (int64_t place = 0; place < std::ssize(out[0]); ++place) {
      double& sum = out[0][place].real;
      sum = activate(bias ? sum + in[2][place / area % y.sizes[1]].real : sum);
    }
    return out;
  };
  return {{x, w, bias}, {y}, run};
}

// The value for one channel of a tensor that may be absent, or hold one value for all.
Cell parameter(const Array& values, int64_t channel = 0) {
  return values.empty() ? Cell{} : values[values.size() == 1 ? 0 : channel];
}

Array centered(Array cells, const Array& zero_points, int64_t channels) {
  const int64_t each = cells.size() / channels;
  for (int64_t place = 0; place < std::ssize(cells); ++place) {
    cells[place].real = cells[place].whole - parameter(zero_points, place / each).whole;
  }
  return cells;
}

// The documentation says only "round". This takes ONNX's reading, half to even in float32.
Kernel quantized_convolution(const DML_QUANTIZED_LINEAR_CONVOLUTION_OPERATOR_DESC& op) {
  enum { kX, kXScale, kXZero, kW, kWScale, kWZero, kBias, kYScale, kYZero };
  const Tensor x(op.InputTensor, kBytes);
  const Tensor w(op.FilterTensor, kBytes);
  const Tensor y(op.OutputTensor, kBytes);
  const std::vector<OptionalTensor> inputs{x,
                                           Tensor(op.InputScaleTensor, kFloat32),
                                           optional_tensor(op.InputZeroPointTensor, 1 << x.type),
                                           w,
                                           Tensor(op.FilterScaleTensor, kFloat32),
                                           optional_tensor(op.FilterZeroPointTensor, 1 << w.type),
                                           optional_tensor(op.BiasTensor, kInt32),
                                           Tensor(op.OutputScaleTensor, kFloat32),
                                           optional_tensor(op.OutputZeroPointTensor, 1 << y.type)};
  rule(op.DimensionCount == 2, "quantized convolution is 2-D");
  const Convolution conv{x, w, y, {op, spatial(w.sizes)}, op.GroupCount, true};
  conv.check({0, 0});
  for (int single : {kXScale, kXZero, kYScale, kYZero}) {
    rule(!inputs[single] || inputs[single]->sizes == Sizes{1, 1, 1, 1},
         "the input's and the output's scale and zero point must be {1, 1, 1, 1}");
  }
  for (int by_channel : {kWScale, kWZero, kBias}) {
    conv.check_per_channel(inputs[by_channel], by_channel != kBias);
  }
  rule(!inputs[kWZero] || inputs[kWZero]->sizes == inputs[kWScale]->sizes,
       "the filter is quantized either per tensor or per channel");
  count_event("quantized convolutions");

  const auto run = [=](const Arrays& in) {
    Arrays out{conv.sums(centered(in[kX], in[kXZero], 1), centered(in[kW], in[kWZero], w.sizes[0]),
                         y.sizes)};
    const double lowest = y.is(kInt8) ? -128 : 0;
    const int64_t area = product(spatial(y.sizes));
    for (int64_t place = 0; place < std::ssize(out[0]); ++place) {
      const int64_t channel = place / area % y.sizes[1];
      const float scale = float(in[kXScale][0].real) * float(parameter(in[kWScale], channel).real) /
                          float(in[kYScale][0].real);
      const float sum = out[0][place].real + parameter(in[kBias], channel).whole;
      const double shifted = double(std::nearbyint(sum * scale)) + parameter(in[kYZero]).whole;
      out[0][place].whole = std::clamp(shifted, lowest, lowest + 255);
    }
    return out;
  };
  return {inputs, {y}, run};
}

}  // namespace

std::optional<Kernel> product_kernel(const DML_OPERATOR_DESC& op) {
  switch (op.Type) {
    case DML_OPERATOR_GEMM:
      return gemm(fields<DML_GEMM_OPERATOR_DESC>(op));
    case DML_OPERATOR_CONVOLUTION:
      return convolution(fields<DML_CONVOLUTION_OPERATOR_DESC>(op));
    case DML_OPERATOR_QUANTIZED_LINEAR_CONVOLUTION:
      return quantized_convolution(fields<DML_QUANTIZED_LINEAR_CONVOLUTION_OPERATOR_DESC>(op));
    default:
      return std::nullopt;
  }
}
