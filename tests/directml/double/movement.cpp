// Operators that make elements or move them.
#include "tensor.h"

namespace {

constexpr Types kIndices = kWideIntegers;

void require_alike(const Tensor& a, const Tensor& b) {
  rule(a.type == b.type && a.rank() == b.rank(), "these tensors must have one type and rank");
}

Sizes with(Sizes sizes, size_t axis, int64_t size) {
  rule(axis < sizes.size(), "an axis must be one of the tensor's");
  sizes[axis] = size;
  return sizes;
}

Cell scalar(Tensor tensor, DML_TENSOR_DATA_TYPE type, const DML_SCALAR_UNION& value) {
  rule(type == tensor.type, "ValueDataType must be the output's");
  tensor.sizes = tensor.strides = {1};
  return tensor.load(reinterpret_cast<const std::byte*>(&value))[0];
}

Kernel fill(const DML_FILL_VALUE_CONSTANT_OPERATOR_DESC& op) {
  const Tensor y(op.OutputTensor, kAnyType);
  const Cell value = scalar(y, op.ValueDataType, op.Value);
  return {{}, {y}, [=](const Arrays&) { return Arrays{Array(y.count(), value)}; }};
}

Kernel sequence(const DML_FILL_VALUE_SEQUENCE_OPERATOR_DESC& op) {
  const Tensor y(op.OutputTensor, kWideIntegers);
  const int64_t start = scalar(y, op.ValueDataType, op.ValueStart).whole;
  const int64_t delta = scalar(y, op.ValueDataType, op.ValueDelta).whole;
  return {{}, {y}, [=](const Arrays&) {
            Arrays out(1);
            for (int64_t value : offsets({y.count()}, {delta}, start)) {
              out[0].push_back({.whole = value});
            }
            return out;
          }};
}

// Where in `whole` each element of `part` is.
template <class Descriptor>
std::function<Sizes()> window(const Descriptor& op, const Tensor& whole, const Tensor& part) {
  require_alike(whole, part);
  rule(op.DimensionCount == whole.rank(), "a window must have the tensors' rank");
  Sizes strides = packed_strides(whole.sizes);
  int64_t base = 0;
  for (size_t axis = 0; axis < whole.rank(); ++axis) {
    const int64_t first = op.InputWindowOffsets[axis];
    const int64_t size = op.InputWindowSizes[axis];
    const int64_t step = op.InputWindowStrides[axis];
    rule(size > 0 && step != 0 && first + size <= whole.sizes[axis] &&
             part.sizes[axis] <= 1 + (size - 1) / std::abs(step),
         "a window must lie in its tensor, and hold the slice");
    base += (step < 0 ? first + size - 1 : first) * strides[axis];
    strides[axis] *= step;
  }
  return [=] { return offsets(part.sizes, strides, base); };
}

Kernel slice(const DML_SLICE1_OPERATOR_DESC& op) {
  const Tensor x(op.InputTensor, kAnyType);
  const Tensor y(op.OutputTensor, kAnyType);
  return {{x}, {y}, [places = window(op, x, y)](const Arrays& in) {
            Arrays out(1);
            for (int64_t place : places()) {
              out[0].push_back(in[0][place]);
            }
            return out;
          }};
}

Kernel slice_grad(const DML_SLICE_GRAD_OPERATOR_DESC& op) {
  const Tensor dy(op.InputGradientTensor, kAnyType);
  const Tensor dx(op.OutputGradientTensor, kAnyType);
  return {{dy}, {dx}, [=, places = window(op, dx, dy)](const Arrays& in) {
            Arrays out{Array(dx.count())};
            const Cell* next = in[0].data();
            for (int64_t place : places()) {
              out[0][place] = *next++;
            }
            return out;
          }};
}

Kernel join(const DML_JOIN_OPERATOR_DESC& op) {
  const Tensor y(op.OutputTensor, kAnyType);
  Kernel kernel{{}, {y}};
  int64_t total = 0;
  for (const DML_TENSOR_DESC& description : std::span(op.InputTensors, op.InputCount)) {
    const Tensor x(&description, kAnyType);
    require_alike(x, y);
    rule(with(x.sizes, op.Axis, 0) == with(y.sizes, op.Axis, 0), "parts may differ in one axis");
    total += x.sizes[op.Axis];
    kernel.inputs.push_back(x);
  }
  rule(total == y.sizes.at(op.Axis), "the parts must add up to the output");
  kernel.run = [rows = product(std::span(y.sizes).first(op.Axis))](const Arrays& in) {
    Arrays out(1);
    for (int64_t row = 0; row < rows; ++row) {
      for (const Array& part : in) {
        const int64_t length = part.size() / rows;
        std::copy_n(&part[row * length], length, std::back_inserter(out[0]));
      }
    }
    return out;
  };
  return kernel;
}

int64_t checked_index(Cell index, int64_t size) {
  rule(index.whole >= -size && index.whole < size, "an index must be in range");
  return index.whole < 0 ? index.whole + size : index.whole;
}

Kernel gather(const DML_GATHER_OPERATOR_DESC& op) {
  const Tensor x(op.InputTensor, kAnyType);
  const Tensor indices(op.IndicesTensor, kIndices);
  const Tensor y(op.OutputTensor, kAnyType);
  require_alike(x, y);
  rule(indices.rank() == x.rank(), "the indices must have the input's rank");
  rule(op.IndexDimensions == 1 && indices.count() == indices.sizes.back(),
       "the double takes indices only along the last axis");
  rule(y.sizes == with(x.sizes, op.Axis, indices.count()), "wrong output sizes for a gather");
  const int64_t size = x.sizes[op.Axis];
  const int64_t inner = packed_strides(x.sizes)[op.Axis];
  return {{x, indices}, {y}, [=](const Arrays& in) {
            Arrays out(1);
            for (size_t block = 0; block < in[0].size(); block += size * inner) {
              for (Cell index : in[1]) {
                std::copy_n(&in[0][block + checked_index(index, size) * inner], inner,
                            std::back_inserter(out[0]));
              }
            }
            return out;
          }};
}

Kernel scatter(const DML_SCATTER_OPERATOR_DESC& op) {
  const Tensor x(op.InputTensor, kAnyType);
  const Tensor indices(op.IndicesTensor, kIndices);
  const Tensor updates(op.UpdatesTensor, kAnyType);
  const Tensor y(op.OutputTensor, kAnyType);
  require_alike(x, y);
  require_alike(x, updates);
  rule(x.sizes == y.sizes && indices.sizes == updates.sizes, "wrong sizes for a scatter");
  rule(x.rank() == 1 && op.Axis == 0, "the double scatters only vectors");
  return {{x, indices, updates}, {y}, [](const Arrays& in) {
            Arrays out{in[0]};
            std::set<int64_t> written;
            for (size_t update = 0; update < in[1].size(); ++update) {
              const int64_t place = checked_index(in[1][update], in[0].size());
              rule(written.insert(place).second, "the indices of a scatter must not overlap");
              out[0][place] = in[2][update];
            }
            return out;
          }};
}

Kernel top_k(const DML_TOP_K1_OPERATOR_DESC& op) {
  const Tensor x(op.InputTensor, kInt32);
  const Tensor values(op.OutputValueTensor, kInt32);
  const Tensor indices(op.OutputIndexTensor, kUInt32);
  rule(x.rank() == 1 && op.Axis == 0, "the double sorts only vectors");
  rule(op.K < x.count(), "K must be less than the size of the axis");
  rule(values.sizes == Sizes{op.K} && indices.sizes == values.sizes, "each output has K elements");
  const int sign = op.AxisDirection == DML_AXIS_DIRECTION_INCREASING ? 1 : -1;
  return {{x}, {values, indices}, [=](const Arrays& in) {
            Sizes order = offsets(x.sizes, {1});
            std::ranges::stable_sort(order, {}, [&](int64_t at) { return sign * in[0][at].whole; });
            Arrays out(2);
            for (int64_t at : std::span(order).first(values.count())) {
              out[0].push_back(in[0][at]);
              out[1].push_back({.whole = at});
            }
            return out;
          }};
}

}  // namespace

std::optional<Kernel> movement_kernel(const DML_OPERATOR_DESC& op) {
  switch (op.Type) {
    case DML_OPERATOR_FILL_VALUE_CONSTANT:
      return fill(fields<DML_FILL_VALUE_CONSTANT_OPERATOR_DESC>(op));
    case DML_OPERATOR_FILL_VALUE_SEQUENCE:
      return sequence(fields<DML_FILL_VALUE_SEQUENCE_OPERATOR_DESC>(op));
    case DML_OPERATOR_SLICE1:
      return slice(fields<DML_SLICE1_OPERATOR_DESC>(op));
    case DML_OPERATOR_SLICE_GRAD:
      return slice_grad(fields<DML_SLICE_GRAD_OPERATOR_DESC>(op));
    case DML_OPERATOR_JOIN:
      return join(fields<DML_JOIN_OPERATOR_DESC>(op));
    case DML_OPERATOR_GATHER:
      return gather(fields<DML_GATHER_OPERATOR_DESC>(op));
    case DML_OPERATOR_SCATTER:
      return scatter(fields<DML_SCATTER_OPERATOR_DESC>(op));
    case DML_OPERATOR_TOP_K1:
      return top_k(fields<DML_TOP_K1_OPERATOR_DESC>(op));
    default:
      return std::nullopt;
  }
}
