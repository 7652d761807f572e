// Reading and writing arrays of any type, and convolution by its definition.
#include <numeric>

#include "double.h"

namespace {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

struct Brain {
  explicit Brain(double value) {
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    const auto rounded = static_cast<float>(std::ldexp(std::rint(fraction * 256), exponent - 8));
    bits = std::bit_cast<uint32_t>(rounded) >> 16;
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <class Visit>
void visit_type(cudnnDataType_t type, Visit visit) {
  switch (type) {
    case CUDNN_DATA_DOUBLE:
      return visit(double{});
    case CUDNN_DATA_FLOAT:
      return visit(float{});
    case CUDNN_DATA_HALF:
      return visit(Half{});
    case CUDNN_DATA_BFLOAT16:
      return visit(Brain(0));
    case CUDNN_DATA_INT8:
      return visit(int8_t{});
    default:
      EXPECT(type == CUDNN_DATA_INT32);
      return visit(int32_t{});
  }
}

Sizes offsets_of(const DeviceArray& array) {
  Sizes offsets{0};
  for (size_t axis = 0; axis < array.shape.size(); ++axis) {
    Sizes longer;
    for (int64_t offset : offsets) {
      for (int64_t index = 0; index < array.shape[axis]; ++index) {
        longer.push_back(offset + index * array.strides[axis]);
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

DeviceArray described(const void* data, cudnnTensorDescriptor_t descriptor) {
  cudnnDataType_t type;
  int rank = 0;
  int shape[8];
  int strides[8];
  EXPECT(!cudnnGetTensorNdDescriptor(descriptor, 8, &type, &rank, shape, strides));
  return {data, type, {shape, shape + rank}, {strides, strides + rank}};
}

}  // namespace

size_t bytes_of(cudnnDataType_t type) {
  size_t bytes = 0;
  visit_type(type, [&](auto element) { bytes = sizeof element; });
  return bytes;
}

DeviceArray::DeviceArray(const void* data, cudnnDataType_t type, Sizes shape, Sizes strides)
    : data(static_cast<char*>(const_cast<void*>(data))),
      type(type),
      shape(shape),
      strides(strides) {
  if (strides.empty()) {
    for (int64_t stride = size(); int64_t length : shape) {
      this->strides.push_back(stride /= length);
    }
  }
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    EXPECT(shape[axis] > 0 && this->strides[axis] >= 0);
    last += (shape[axis] - 1) * this->strides[axis];
  }
  expect_on_device(data, (last + 1) * bytes_of(type));
}

DeviceArray::DeviceArray(const void* data, cudnnTensorDescriptor_t descriptor)
    : DeviceArray(described(data, descriptor)) {}

int64_t DeviceArray::size() const {
  int64_t count = 1;
  for (int64_t length : shape) {
    count *= length;
  }
  return count;
}

Numbers DeviceArray::read() const {
  Numbers values;
  visit_type(type, [&]<class T>(T) {
    for (int64_t offset : offsets_of(*this)) {
      values.push_back(double(reinterpret_cast<T*>(data)[offset]));
    }
  });
  return values;
}

void DeviceArray::write(const Numbers& values) const {
  EXPECT(std::ssize(values) == size());
  visit_type(type, [&]<class T>(T) {
    for (auto value = values.begin(); int64_t offset : offsets_of(*this)) {
      reinterpret_cast<T*>(data)[offset] = T(*value++);
    }
  });
}

Numbers Convolution::compute(Direction direction, const DeviceArray& x, const DeviceArray& w,
                             const DeviceArray& y) const {
  // Each way in which a tap joins a position of x to one of y.
  struct Link {
    int64_t x, w, y;
  };
  std::vector<Link> links{{0, 0, 0}};
  for (size_t axis = 0; axis < stride.size(); ++axis) {
    const auto [width, taps, outputs] =
        std::tuple(x.shape[2 + axis], w.shape[2 + axis], y.shape[2 + axis]);
    EXPECT(outputs ==
           (width + 2 * padding[axis] - (taps - 1) * dilation[axis] - 1) / stride[axis] + 1);
    std::vector<Link> longer;
    for (const Link& link : links) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t output = 0; output < outputs; ++output) {
          const int64_t input = output * stride[axis] + tap * dilation[axis] - padding[axis];
          if (input >= 0 && input < width) {
            longer.push_back(
                {link.x * width + input, link.w * taps + tap, link.y * outputs + output});
          }
        }
      }
    }
    links = std::move(longer);
  }

  // Channels go last, so that the innermost loop runs along them.
  const auto channels_last = [](DeviceArray array) {
    std::rotate(array.shape.begin() + 1, array.shape.begin() + 2, array.shape.end());
    std::rotate(array.strides.begin() + 1, array.strides.begin() + 2, array.strides.end());
    return array;
  };
  Numbers xs = direction == kData ? Numbers(x.size()) : channels_last(x).read();
  Numbers ws = direction == kFilter ? Numbers(w.size()) : channels_last(w).read();
  Numbers ys = direction == kForward ? Numbers(y.size()) : channels_last(y).read();
  const auto [batch, channels] = std::pair(x.shape[0], x.shape[1]);
  const auto [filters, depth] = std::pair(w.shape[0], w.shape[1]);
  const int64_t filters_per_group = filters / (channels / depth);
  for (int64_t sample = 0; sample < batch; ++sample) {
    for (int64_t filter = 0; filter < filters; ++filter) {
      double* image = &xs[sample * (xs.size() / batch) + filter / filters_per_group * depth];
      double* kernel = &ws[filter * (ws.size() / filters)];
      double* outputs = &ys[sample * (ys.size() / batch) + filter];
      for (const Link& link : links) {
        double* a = image + link.x * channels;
        double* b = kernel + link.w * depth;
        double& c = outputs[link.y * filters];
        if (direction == kForward) {
          c += std::transform_reduce(a, a + depth, b, 0.0);
        } else {
          const auto [sums, terms] = direction == kData ? std::pair(a, b) : std::pair(b, a);
          std::transform(terms, terms + depth, sums, sums,
                         [c](double term, double sum) { return sum + c * term; });
        }
      }
    }
  }

  const DeviceArray& result = direction == kForward ? y : direction == kData ? x : w;
  const Numbers& values = direction == kForward ? ys : direction == kData ? xs : ws;
  const int64_t width = result.shape[1];
  const int64_t area = result.size() / result.shape[0] / width;
  Numbers row_major;
  for (int64_t plane = 0; plane < result.size() / area; ++plane) {
    for (int64_t position = 0; position < area; ++position) {
      row_major.push_back(values[(plane / width * area + position) * width + plane % width]);
    }
  }
  return row_major;
}
