#include "backends/cpu/conv/sliding.h"

#include <bit>

#include "backends/cpu/conv/filter.h"

namespace gpuops::cpu {
namespace {

using Axis = Sweep::Axis;

// Into kStencilShapes, or past them.
int shape_of(const Sweep& sweep) {
  const Axis& width = sweep.axes.back();
  const auto fits = [&](StencilShape shape) {
    return shape.taps == width.taps && shape.stride == width.stride && width.dilation == 1;
  };
  return static_cast<int>(std::ranges::find_if(kStencilShapes, fits) - kStencilShapes);
}

}  // namespace

// The limits do not depend on the processor, so that neither does the list of algorithms.
bool can_slide(std::span<const Sweep> sweeps, int64_t groups, int64_t depth, int64_t columns) {
  constexpr int64_t kMostLanes = 16;
  const auto has_kernel = [&](const Sweep& sweep) {
    const int shape = shape_of(sweep);
    return shape < kStencilShapeCount && (depth == 1 || kStencilShapes[shape].takes_groups());
  };
  return groups > 1 && depth == columns && std::has_single_bit(uint64_t(depth)) &&
         depth <= kMostLanes && groups * depth >= kMostLanes && !sweeps.empty() &&
         std::ranges::all_of(sweeps, has_kernel);
}

double sliding_overhead(std::span<const Sweep> sweeps) {
  constexpr double kCostOfLine = 200;
  double lines = 0;
  for (const Sweep& sweep : sweeps) {
    lines += double(sweep.all(&Axis::outputs).first(Sweep::kWidth).product());
  }
  return kCostOfLine * lines;
}

template <class T>
Sliding<T>::Sliding(const Kernels& kernels, std::vector<Sweep> sweeps, int64_t groups,
                    int64_t group, int64_t taps)
    : kernels_(kernels),
      sweeps_(std::move(sweeps)),
      channels_(groups * group),
      group_(group),
      taps_(taps),
      lanes_(kernels.lanes<Element>()),
      vectors_(ceil_div(channels_, lanes_)),
      // Short enough for the lines under the kernel, and the next, to stay in cache.
      piece_outputs_(round_up((16 << 10) / channels_ + 1, kStencilRun)),
      grid_(Dims::filled(Sweep::kAxes, 1)),
      source_pixels_(sweeps_[0].all(&Axis::inputs).product()) {
  for (const Sweep& sweep : sweeps_) {
    std::ranges::transform(grid_, sweep.axes, grid_.begin(), [](int64_t most, const Axis& axis) {
      return std::max(most, axis.outputs);
    });
    output_pixels_ += sweep.pixels();
    work_ += double(sweep.pixels() * vectors_) * double(sweep.taps() * group + 8) *
             (std::is_integral_v<T> ? 1 : 0.5);
  }
  grid_.back() = ceil_div(grid_.back(), piece_outputs_);
}

template <class T>
Memory Sliding<T>::pack(const Weights<T>& weights) const
  requires std::is_floating_point_v<T>
{
  const int64_t size = packed_size();
  Memory packed(size * int64_t{sizeof(T)});
  // The lanes lie evenly in the weights, at least within a group.
  const bool is_even = group_ == 1 || weights.group_stride == group_ * weights.column_stride;
  const int64_t run = is_even ? lanes_ : std::min(group_, lanes_);
  const int64_t lane_stride = group_ == 1 ? weights.group_stride : weights.column_stride;
  parallel_ranges(vectors_, double(size) / 2, [&](Range vectors) {
    for (int64_t lane = vectors.begin * lanes_; lane < vectors.end * lanes_; lane += run) {
      const int64_t channel = first_channel(lane / lanes_) + lane % lanes_;
      const T* from = weights.data + channel / group_ * weights.group_stride +
                      channel % group_ * weights.column_stride;
      T* to = packed.data<T>() + lane / lanes_ * taps_ * group_ * lanes_ + lane % lanes_;
      for (int64_t member = 0; member < group_; ++member) {
        copy_matrix<T>(kernels_,
                       {from + member * weights.depth_stride, weights.tap_stride, lane_stride},
                       {to + member * lanes_, group_ * lanes_}, taps_, run);
      }
    }
  });
  return packed;
}

// The lines under the kernel at one line of outputs.
template <class T>
class Sliding<T>::Lines {
 public:
  Lines(const Sliding& owner, const Reader& source, const Stencil<T>& job)
      : owner_(owner),
        source_(source),
        x_(kStencilLines * owner.taps_),
        w_(owner.taps_),
        padding_(padding_size()) {
    if constexpr (kKeepsPadding) {
      std::fill_n(padding_.data(), padding_size(), static_cast<Element>(job.padding ^ job.flip));
    }
  }

  void list(const Sweep& sweep, const Dims& index, Stencil<T>& job) {
    const auto& [batch, depth, height, width] = sweep.axes;
    const int64_t tap_size = owner_.group_ * owner_.lanes_;
    int64_t count = 0;
    for (int64_t plane = 0; plane < depth.taps; ++plane) {
      for (int64_t row = 0; row < height.taps; ++row) {
        const int64_t z = depth.input(index[1], plane);
        const int64_t y = height.input(index[2], row);
        const bool is_inside = z >= 0 && z < depth.inputs && y >= 0 && y < height.inputs;
        const int64_t line = (index[0] * depth.inputs + z) * height.inputs + y;
        if constexpr (kKeepsPadding) {
          x_.data()[count++] = is_inside ? source_(line) : padding_.data();
        } else if (is_inside) {
          w_.data()[count] =
              (sweep.first_tap + plane * depth.tap_stride + row * height.tap_stride) * tap_size;
          x_.data()[count++] = source_(line);
        }
      }
    }
    job.lines = kKeepsPadding ? ceil_div(count, kStencilLines) : count;
    for (; kKeepsPadding && count % kStencilLines != 0; ++count) {
      x_.data()[count] = x_.data()[0];  // Its weights are 0.
    }
    job.x = x_.data();
    job.w_lines = w_.data();
    job.w_tap = width.tap_stride * tap_size;
    job.w_vector = owner_.taps_ * tap_size;
  }

 private:
  static constexpr bool kKeepsPadding = std::is_integral_v<T>;  // Since theirs is not 0.

  int64_t padding_size() const {
    const auto& [batch, depth, height, width] = owner_.sweeps_[0].axes;
    return kKeepsPadding && (depth.is_padded() || height.is_padded())
               ? width.inputs * owner_.channels_
               : 0;
  }

  const Sliding& owner_;
  const Reader& source_;
  const Scratch<const Element*> x_;
  const Scratch<int64_t> w_;
  const Scratch<Element> padding_;
};

// Pieces advance evenly through both images, and the source is read a kernel's reach ahead.
template <class T>
Lookahead Sliding<T>::look_at(int64_t piece, const Element* source, const Element* y) const {
  const int64_t pixel_bytes = channels_ * int64_t{sizeof(Element)};
  Lookahead lookahead;
  if ((source_pixels_ + output_pixels_) * pixel_bytes > kCachedBytes<T>) {
    const double share = 1 / double(grid_.product());
    const int64_t calls = ceil_div(output_pixels_, grid_.product() * kStencilRun) * vectors_;
    const auto fetch = [&](const Element* image, int64_t pixels, int64_t lead) {
      const auto start = [&](int64_t at) { return lead + int64_t(double(at * pixels) * share); };
      Image{image, pixel_bytes}.fetch({start(piece), std::min(start(piece + 1), pixels)}, calls,
                                      lookahead);
    };
    const Axis& height = sweeps_[0].axes[2];
    fetch(source, source_pixels_,
          (height.window(1) - height.before - height.stride) * sweeps_[0].axes[3].inputs);
    fetch(y, output_pixels_, 0);
  }
  return lookahead;
}

template <class T>
const Slide<T>* Sliding<T>::kernels_for(bool is_gradient) const {
  if constexpr (std::is_integral_v<T>) {
    return kernels_.quantized.slide;
  } else {
    return (is_gradient ? kernels_.of<T>().slide_gradient : kernels_.of<T>().slide)[grouping()];
  }
}

template <class T>
void Sliding<T>::run_piece(const Dims& index, Lines& lines, Stencil<T> job, int64_t first_pixel,
                           const Slide<T>* kernels) const {
  Element* const y = job.y;
  job.channels = channels_;
  job.group = group_;
  for (const Sweep& sweep : sweeps_) {
    const auto& [batch, depth, height, width] = sweep.axes;
    const int64_t start = index[3] * piece_outputs_;
    if (index[1] >= depth.outputs || index[2] >= height.outputs || start >= width.outputs) {
      continue;
    }
    lines.list(sweep, index, job);
    job.outputs = std::min(piece_outputs_, width.outputs - start);
    job.inputs = width.inputs;
    job.before = -width.input(start, 0);
    job.y_step = width.output_stride * channels_;
    job.y = y + start * job.y_step +
            (sweep.first_output - first_pixel + index[0] * batch.output_stride +
             index[1] * depth.output_stride + index[2] * height.output_stride) *
                channels_;
    kernels[shape_of(sweep)](job);
  }
}

template <class T>
void Sliding<T>::run_pieces(Range pieces, const Element* source, Stencil<T> job,
                            bool is_gradient) const {
  const int64_t line_size = sweeps_[0].axes.back().inputs * channels_;
  const Reader reader = [=](int64_t line) { return source + line * line_size; };
  Lines lines(*this, reader, job);
  Lookahead lookahead;
  job.lookahead = &lookahead;
  Dims index = unravel(pieces.begin, grid_);
  for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
    lookahead = look_at(piece + 1, source, job.y);
    run_piece(index, lines, job, 0, kernels_for(is_gradient));
    for (int axis = Sweep::kWidth; axis >= 0 && ++index[axis] == grid_[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

template <class T>
void Sliding<T>::run_line(int64_t sample, int64_t row, const Reader& source, Stencil<T> job,
                          int64_t first_pixel, bool is_gradient) const {
  Lines lines(*this, source, job);
  for (Dims index{sample, 0, row, 0}; index[3] < grid_[3]; ++index[3]) {
    run_piece(index, lines, job, first_pixel, kernels_for(is_gradient));
  }
}

template <class T>
int64_t Sliding<T>::advances_of_line() const {
  int64_t runs = 0;
  for (const Sweep& sweep : sweeps_) {
    runs += ceil_div(sweep.axes.back().outputs, kStencilRun);
  }
  return runs * vectors_;
}

template <class T>
void Sliding<T>::run(const Element* source, Stencil<T> job) const {
  parallel_ranges(grid_.product(), work_,
                  [&](Range pieces) { run_pieces(pieces, source, job, false); });
}

template <class T>
void Sliding<T>::filter_gradient(const T* x, const T* dy, T* dw) const
  requires std::is_floating_point_v<T>
{
  const int64_t size = packed_size();
  const auto add_part = [&](Range, Range pieces, T* sum) {
    note_progress(work_ * double(pieces.size()) / double(grid_.product()));
    std::fill_n(sum, size, T(0));
    run_pieces(pieces, x, {.w = sum, .y = const_cast<T*>(dy)}, true);
  };
  const Scratch<T> total(size);
  sum_in_parallel<T>(kernels_, threads_for(work_), {1, 1}, grid_.product(), total.data(), size,
                     add_part, ceil_div(kPixelsPerPart * grid_.product(), output_pixels_));
  unpack(total.data(), dw);
}

template <class T>
void Sliding<T>::unpack(const T* packed, T* dw) const
  requires std::is_floating_point_v<T>
{
  for (int64_t vector = 0; vector < vectors_; ++vector) {
    for (int64_t member = 0; member < group_; ++member) {
      copy_matrix<T>(
          kernels_, {packed + (vector * taps_ * group_ + member) * lanes_, group_ * lanes_},
          {dw + member * taps_ * channels_ + first_channel(vector), channels_}, taps_, lanes_);
    }
  }
}

template class Sliding<float>;
template class Sliding<double>;
template class Sliding<int32_t>;

}  // namespace gpuops::cpu
