#include "backends/cpu/conv/filter.h"

#include <numeric>

namespace gpuops::cpu {

using Axis = Sweep::Axis;

Slabs filter_slabs(const Channels& channels, const Sweep& sweep, int64_t threads) {
  // Threads that share out the pixels each need a whole gradient of their own, which pays only
  // while that is small, in itself or next to the images that a dense layer would else read twice.
  const int64_t share = channels.groups() > 1
                            ? 0
                            : sweep.pixels() * (channels.sources() + channels.outputs()) / threads;
  const bool is_small =
      channels.outputs() * channels.depth() * sweep.taps() <= std::max(kSmallGradient, share);
  const int64_t panels = std::ssize(channels.panels());
  // Many panels share out evenly enough, whatever their number.
  const int64_t parts = is_small ? 1 : panels >= 8 * threads ? threads : std::gcd(panels, threads);
  return {std::min(round_up(channels.fewest_slabs(), parts), panels), parts};
}

template <class T>
void sum_in_parallel(const Kernels& kernels, int64_t threads, Slabs slabs, int64_t items, T* total,
                     int64_t size, const std::function<void(Range, Range, T*)>& task,
                     int64_t longest) {
  const int64_t across = slabs.parts;
  const int64_t copies = std::min(items, threads / across);
  const int64_t pitch = round_up(size, 32);
  const Scratch<T> partials((copies - 1) * pitch);
  parallel_for(copies * across, [&](int64_t index) {
    const int64_t copy = index / across;
    sum_in_parts<T>(
        kernels, split(items, copies, copy), across == 1 ? longest : items,
        copy == 0 ? total : partials.data() + (copy - 1) * pitch, size,
        [&](Range part, T* sum) { task(split(slabs.count, across, index % across), part, sum); });
  });
  parallel_ranges(copies > 1 ? size : 0, double(size * copies) / 8, [&](Range range) {
    for (int64_t copy = 0; copy < copies - 1; ++copy) {
      kernels.add_to(kLaneOf<T>, total + range.begin, partials.data() + copy * pitch + range.begin,
                     range.size());
    }
  });
}

namespace {

// Whether rows this far apart crowd into a few cache sets.
bool collides(int64_t pitch_bytes) {
  return pitch_bytes % 1024 == 0;
}

// A thin pointwise layer has few sums to write for each box, and reads its pixels again for each
// tile of them. So its boxes keep to the first-level cache.
int64_t most_pixels(const Sweep& sweep, const Channels& channels, int64_t element_bytes) {
  const int64_t elements = (28 << 10) / element_bytes;
  if (!sweep.is_pointwise() || channels.sources() * channels.outputs() > elements) {
    return pixels_in_cache(sweep, channels, element_bytes, 128);
  }
  return std::clamp<int64_t>(elements / (channels.sources() + channels.outputs()), 48, 1024);
}

Boxes filter_boxes(const Sweep& sweep, const Channels& channels, Slabs slabs, int64_t threads,
                   int64_t element_bytes, int64_t lanes) {
  // Each step of the inner loop moves to the next pixel, so the pitch must spread over the cache.
  const int64_t width = channels.staged_pitch(slabs.count);
  const bool stages =
      collides(channels.sources() * element_bytes) || needs_staging(sweep, channels, lanes);
  const int64_t pitch =
      width * element_bytes % 64 == 0 ? friendly_pitch(width, element_bytes) : width;
  const int64_t boxes = ceil_div(sweep.pixels(), most_pixels(sweep, channels, element_bytes));
  const int64_t pixels = ceil_div(sweep.pixels(), round_up(boxes, threads / slabs.parts));
  return {sweep, pixels, stages ? pitch : 0, channels.sources()};
}

}  // namespace

DirectFilterGradient::DirectFilterGradient(const Kernels& kernels, const Sweep& sweep,
                                           const Channels& channels, int64_t element_bytes)
    : kernels_(kernels),
      sweep_(sweep),
      channels_(channels),
      threads_(threads_for(work_of(sweep, channels, kernels.vector_bytes / element_bytes))),
      slabs_(filter_slabs(channels, sweep, threads_)),
      boxes_(filter_boxes(sweep, channels, slabs_, threads_, element_bytes,
                          kernels.vector_bytes / element_bytes)) {
  const int64_t taps = sweep.taps();
  append_offsets(join(sweep.all(&Axis::taps), {channels.depth()}), join(boxes_.tap_steps(), {1}),
                 source_rows_);
  append_offsets({taps, channels.depth()}, Dims{1, taps}.times(channels.outputs()), result_rows_);
  append_offsets(boxes_.full_shape().first(Sweep::kWidth), boxes_.output_steps(), source_lines_);
}

template <class T>
void DirectFilterGradient::run(const T* x, const T* dy, T* dw) const {
  const Source<T> source = plain_source(kernels_, x, channels_.sources());
  const int64_t outputs = channels_.outputs();
  const int64_t rows = std::ssize(source_rows_);
  sum_in_parallel<T>(
      kernels_, threads_, slabs_, boxes_.count(), dw, rows * outputs,
      [&](Range slabs, Range boxes, T* sum) {
        const Scratch<T> staged(boxes_.staged_size());
        const Scratch<T> packed(packed_size<T>());
        const Image image_of_dy{dy, outputs * int64_t{sizeof(T)}};
        const int64_t own_panels = std::ssize(channels_.panels()) * slabs.size() / slabs_.count;
        for (int64_t index = boxes.begin; index < boxes.end; ++index) {
          Lookahead lookahead = look_past(boxes_, sweep_, index, ceil_div(rows, 8) * own_panels,
                                          source.image, image_of_dy);
          for (int64_t slab = slabs.begin; slab < slabs.end; ++slab) {
            add_box(source, std::span(dy, sweep_.pixels() * outputs), boxes_.at(index),
                    channels_.slab(slabs_.count, slab), {staged.data(), packed.data()},
                    {.c = sum, .accumulate = index > boxes.begin, .lookahead = &lookahead});
          }
        }
      });
}

template <class T>
void DirectFilterGradient::add_run(const T* x, const T* dy, int64_t pixels, T* dw,
                                   Lookahead& lookahead) const {
  const Source<T> source = plain_source(kernels_, x, channels_.sources());
  const Scratch<T> staged(boxes_.staged_size());
  const Scratch<T> packed(packed_size<T>());
  for (int64_t index = 0; index < boxes_of_run(pixels); ++index) {
    const Range box = split(pixels, boxes_of_run(pixels), index);
    add_box(source, std::span(dy, pixels * channels_.outputs()),
            {{0, 0, 0, box.begin}, {1, 1, 1, box.size()}}, channels_.panels(),
            {staged.data(), packed.data()}, {.c = dw, .accumulate = true, .lookahead = &lookahead});
  }
}

int64_t DirectFilterGradient::advances_of_run(int64_t pixels) const {
  return boxes_of_run(pixels) * ceil_div(std::ssize(source_rows_), 6) *
         std::ssize(channels_.panels());
}

// The rows of the product are the weights of one output channel, and its depth is the pixels.
template <class T>
void DirectFilterGradient::add_box(const Source<T>& source, std::span<const T> dy,
                                   const Boxes::Box& box,
                                   std::span<const Channels::GroupPanel> slab,
                                   std::pair<T*, T*> scratch, Product<T> product) const {
  const FloatKernels<T>& kernels = kernels_.of<T>();
  const int64_t outputs = channels_.outputs();
  const Range sources = channels_.sources_of(slab);
  const T* a = boxes_.read(box, source, sources, scratch.first);
  const int64_t first = dot(box.start, sweep_.all(&Axis::output_stride));
  const Matrix<const T> box_dy{dy.data() + first * outputs, outputs};
  T* const sum = product.c;
  product.rows = std::ssize(source_rows_);
  product.segments = box.shape.first(Sweep::kWidth).product();
  product.depth = box.shape.back();
  product.a_rows = {source_rows_.data()};
  product.a_segments = {source_lines_.data()};
  product.a_step = boxes_.output_steps().back();
  product.c_rows = {result_rows_.data()};
  // A panel of dy is read for each tile of rows. Where it lies, a long one would leave the cache.
  const bool gains_by_packing =
      product.rows > 32 && (box.shape.product() > 72 || collides(outputs * int64_t{sizeof(T)}));
  for (const Channels::GroupPanel& panel : slab) {
    Matrix<const T> b = box_dy.from(0, panel.first);
    // Lanes past the panel's columns may hold anything, but must lie within dy.
    const bool overruns =
        (first + box.shape.product() - 1) * outputs + panel.first + panel.width > std::ssize(dy);
    if (overruns || (gains_by_packing && panel.columns < outputs)) {
      pack_panel<T>(kernels_, box_dy, {scratch.second, panel.width}, box.shape.product(), panel);
      b = {scratch.second, panel.width};
    }
    product.columns = panel.columns;
    product.a = a + (panel.source - sources.begin);
    product.b = b.data;
    product.b_segments = {.step = product.depth * b.row_stride};
    product.b_step = b.row_stride;
    product.c = sum + panel.first;
    multiply_in_blocks(channels_.is_depthwise() ? kernels.multiply_diagonal : kernels.multiply,
                       product);
  }
}

template void DirectFilterGradient::run(const float*, const float*, float*) const;
template void DirectFilterGradient::run(const double*, const double*, double*) const;
template void DirectFilterGradient::add_run(const float*, const float*, int64_t, float*,
                                            Lookahead&) const;
template void DirectFilterGradient::add_run(const double*, const double*, int64_t, double*,
                                            Lookahead&) const;
template void sum_in_parallel(const Kernels&, int64_t, Slabs, int64_t, float*, int64_t,
                              const std::function<void(Range, Range, float*)>&, int64_t);
template void sum_in_parallel(const Kernels&, int64_t, Slabs, int64_t, double*, int64_t,
                              const std::function<void(Range, Range, double*)>&, int64_t);

}  // namespace gpuops::cpu
