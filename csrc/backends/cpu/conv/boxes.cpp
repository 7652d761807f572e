#include "backends/cpu/conv/boxes.h"

#include <cstring>

namespace gpuops::cpu {
namespace {

Dims box_shape(const Sweep& sweep, int64_t pixels) {
  Dims shape = sweep.all(&Sweep::Axis::outputs);
  for (int index = 0; index < Sweep::kAxes; ++index) {
    const Sweep::Axis& axis = sweep.axes[index];
    const int64_t inner = shape.from(index + 1).product();
    // A box thinner than a dilated kernel's reach would stage mostly lines that it skips.
    const int64_t fewest = axis.dilation > 1 ? axis.window(1) : 1;
    const int64_t most = std::clamp(pixels / inner, std::min(fewest, axis.outputs), axis.outputs);
    shape[index] = ceil_div(axis.outputs, ceil_div(axis.outputs, most));
    if (inner <= pixels || shape[index] > 1) {
      break;
    }
  }
  return shape;
}

template <class T>
void fill(T* destination, int64_t count, T value) {
  if (value == 0) {
    std::memset(destination, 0, count * sizeof(T));
  } else {
    std::fill_n(destination, count, value);
  }
}

}  // namespace

Boxes::Boxes(const Sweep& sweep, int64_t pixels_per_box, int64_t pitch, int64_t channels)
    : sweep_(sweep), pitch_(pitch), shape_(box_shape(sweep, std::max<int64_t>(pixels_per_box, 1))) {
  for (int axis = 0; axis < Sweep::kAxes; ++axis) {
    grid_.push_back(ceil_div(sweep.axes[axis].outputs, shape_[axis]));
    window_.push_back(sweep.axes[axis].window(shape_[axis]));
  }
  source_strides_ = row_major_strides(sweep.all(&Sweep::Axis::inputs));
  read_strides_ = pitch ? row_major_strides(window_).times(pitch) : source_strides_.times(channels);
}

Boxes::Box Boxes::at(int64_t index) const {
  Box box{unravel(index, grid_), shape_};
  for (int axis = 0; axis < Sweep::kAxes; ++axis) {
    box.start[axis] *= shape_[axis];
    box.shape[axis] = std::min(shape_[axis], sweep_.axes[axis].outputs - box.start[axis]);
  }
  return box;
}

Range Boxes::source_span(const Box& box) const {
  Range span{0, 1};
  for (int index = 0; index < Sweep::kAxes; ++index) {
    const Sweep::Axis& axis = sweep_.axes[index];
    const auto offset = [&](int64_t cell) {
      return std::clamp<int64_t>(axis.input(box.start[index], 0) + cell, 0, axis.inputs - 1) *
             source_strides_[index];
    };
    span.begin += offset(0);
    span.end += offset(axis.window(box.shape[index]) - 1);
  }
  return span;
}

Dims Boxes::scaled(int64_t Sweep::Axis::* member) const {
  Dims steps = read_strides_;
  for (int axis = 0; axis < Sweep::kAxes; ++axis) {
    steps[axis] *= sweep_.axes[axis].*member;
  }
  return steps;
}

template <class T>
const T* Boxes::read(const Box& box, const Source<T>& source, Range channels, T* scratch) const {
  Dims origin;
  Dims window;
  for (int index = 0; index < Sweep::kAxes; ++index) {
    const Sweep::Axis& axis = sweep_.axes[index];
    origin.push_back(axis.input(box.start[index], 0));
    window.push_back(axis.window(box.shape[index]));
  }
  if (pitch_ == 0) {
    return static_cast<const T*>(source.image.data) + dot(origin, read_strides_) + channels.begin;
  }
  const int64_t width = window.back();
  const int64_t begin = std::clamp<int64_t>(-origin.back(), 0, width);
  const int64_t end = std::clamp(sweep_.axes.back().inputs - origin.back(), begin, width);
  for_each_index(window.first(Sweep::kWidth), [&](const Dims& line) {
    bool is_inside = begin < end;
    for (int axis = 0; axis < Sweep::kWidth; ++axis) {
      const int64_t position = origin[axis] + line[axis];
      is_inside = is_inside && position >= 0 && position < sweep_.axes[axis].inputs;
    }
    T* destination = scratch + dot(line, read_strides_);
    if (!is_inside) {
      fill(destination, width * pitch_, source.padding);
      return;
    }
    const int64_t first = dot(origin, source_strides_) + dot(line, source_strides_);
    fill(destination, begin * pitch_, source.padding);
    source.copy({first + begin, first + end}, channels, destination + begin * pitch_, pitch_);
    fill(destination + end * pitch_, (width - end) * pitch_, source.padding);
  });
  return scratch;
}

template const float* Boxes::read(const Box&, const Source<float>&, Range, float*) const;
template const double* Boxes::read(const Box&, const Source<double>&, Range, double*) const;
template const int32_t* Boxes::read(const Box&, const Source<int32_t>&, Range, int32_t*) const;

}  // namespace gpuops::cpu
