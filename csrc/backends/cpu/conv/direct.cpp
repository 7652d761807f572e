#include "backends/cpu/conv/direct.h"

#include <numeric>

namespace gpuops::cpu {
namespace {

using Axis = Sweep::Axis;

double work_of(const Sweep& sweep, const Channels& channels, int64_t lanes) {
  return double(sweep.pixels()) * double(sweep.taps() * channels.depth() + 4) *
         double(channels.packed_width() / lanes) / 2;
}

bool needs_staging(const Sweep& sweep, const Channels& channels, int64_t lanes) {
  return std::ranges::any_of(sweep.axes, &Axis::is_padded) ||
         (channels.is_depthwise() && channels.sources() % lanes != 0);
}

// As many outputs as keep two boxes within a second-level cache, this one and the one that is
// being fetched, but enough to pay for bringing in the weights.
int64_t pixels_in_cache(const Sweep& sweep, const Channels& channels, int64_t element_bytes,
                        int64_t fewest) {
  constexpr int64_t kBoxBytes = 448 << 10;
  int64_t sources = channels.sources();
  for (const Axis& axis : sweep.axes) {
    if (axis.is_padded() && axis.stride > 8 * axis.window(1)) {
      return 1;  // A larger box would stage mostly cells that the stride skips.
    }
    sources *= std::min(axis.stride, axis.inputs);
  }
  return std::clamp<int64_t>(kBoxBytes / element_bytes / (sources + channels.outputs()), fewest,
                             1024);
}

// What the box after `index` will read and write, to be fetched during `tiles` tiles of work.
Lookahead look_past(const Boxes& boxes, const Sweep& sweep, int64_t index, int64_t tiles,
                    Image source, Image output) {
  constexpr int64_t kCachedBytes = 2 << 20;  // Below this, fetching ahead costs more than it saves.
  Lookahead lookahead;
  const int64_t bytes = sweep.all(&Axis::inputs).product() * source.pixel_bytes + sweep.pixels() * output.pixel_bytes;
  if (index + 1 < boxes.count() && bytes > kCachedBytes) {
    const Boxes::Box next = boxes.at(index + 1);
    source.fetch(boxes.source_span(next), tiles, lookahead);
    if (sweep.axes.back().output_stride == 1) {
      const int64_t first = sweep.first_output + dot(next.start, sweep.all(&Axis::output_stride));
      output.fetch({first, first + next.shape.product()}, tiles, lookahead);
    }
  }
  return lookahead;
}

// Whether rows this far apart crowd into a few cache sets.
bool collides(int64_t pitch_bytes) {
  return pitch_bytes % 1024 == 0;
}

Dims times(Dims values, int64_t factor) {
  for (int64_t& value : values) {
    value *= factor;
  }
  return values;
}

}  // namespace

DirectSweep::Partition DirectSweep::partition(const Sweep& sweep, const Channels& channels,
                                              int64_t element_bytes, int64_t lanes,
                                              bool always_stages) {
  int64_t slabs = channels.fewest_slabs();
  int64_t pixels = pixels_in_cache(sweep, channels, element_bytes, 128);
  const int64_t threads = threads_for(work_of(sweep, channels, lanes));
  if (const int64_t tasks = 4 * threads;
      threads > 1 && slabs * ceil_div(sweep.pixels(), pixels) < tasks) {
    // Few pixels, as in one small image: threads are better off sharing out the weights.
    const int64_t panels = std::ssize(channels.panels());
    if (channels.outputs() * sweep.taps() > sweep.pixels()) {
      slabs = std::max(slabs, std::gcd(panels, tasks));
    }
    pixels = std::clamp<int64_t>(sweep.pixels() / ceil_div(tasks, slabs),
                                 std::min<int64_t>(pixels, 48), pixels);
  }
  const bool stages = always_stages || needs_staging(sweep, channels, lanes);
  return {slabs, pixels, stages ? channels.staged_pitch(slabs) : 0};
}

DirectSweep::DirectSweep(const Sweep& sweep, const Channels& channels, int64_t weight_taps,
                         int64_t element_bytes, int64_t lanes, bool always_stages)
    : sweep_(sweep),
      channels_(channels),
      weight_taps_(weight_taps),
      partition_(partition(sweep, channels, element_bytes, lanes, always_stages)),
      boxes_(sweep, partition_.pixels_per_box, partition_.pitch, channels.sources()),
      work_(work_of(sweep, channels, lanes)),
      depth_(channels.depth()) {
  append_offsets(boxes_.full_shape(), boxes_.output_steps(), source_rows_);
  append_offsets(boxes_.full_shape(), times(sweep.all(&Axis::output_stride), channels.outputs()),
                 output_rows_);

  // The taps along the width join the inner loop when they continue it evenly.
  Dims taps = sweep.all(&Axis::taps);
  const Dims weight_steps = times(sweep.all(&Axis::tap_stride), depth_);
  const int64_t source_step = boxes_.tap_steps().back();
  if (depth_ == 1 || (source_step == depth_ && weight_steps.back() == depth_)) {
    source_step_ = source_step / depth_;
    weight_step_ = weight_steps.back() / depth_;
    depth_ *= std::exchange(taps.back(), 1);
  }
  append_offsets(taps, boxes_.tap_steps(), source_segments_);
  append_offsets(taps, weight_steps, weight_segments_, sweep.first_tap * channels.depth());
}

template <class T>
void DirectSweep::run(Multiply<T> kernel, const Source<T>& source, const T* packed_weights,
                      const Product<T>& output) const {
  const int64_t slabs = partition_.slabs;
  // Groups read different channels of the same pixels; a dense layer's slabs read different
  // weights.
  const bool slabs_are_inner = channels_.groups() > 1;
  parallel_ranges(slabs * boxes_.count(), work_, [&](Range tasks) {
    const Scratch<T> staged(boxes_.staged_size());
    std::vector<int64_t> weight_segments(weight_segments_.size());
    Product<T> product = output;
    product.segments = std::ssize(source_segments_);
    product.depth = depth_;
    product.a_rows = {source_rows_.data()};
    product.a_segments = {source_segments_.data()};
    product.a_step = source_step_;
    product.b_segments = {weight_segments.data()};
    product.c_rows = {output_rows_.data()};

    Lookahead lookahead;
    product.lookahead = &lookahead;
    const Image result{output.c, channels_.outputs() * int64_t{sizeof *output.c}};

    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t index = slabs_are_inner ? task / slabs : task % boxes_.count();
      const Boxes::Box box = boxes_.at(index);
      const auto slab =
          channels_.slab(slabs, slabs_are_inner ? task % slabs : task / boxes_.count());
      if (!slabs_are_inner || task % slabs == 0) {
        const int64_t panels = slabs_are_inner ? std::ssize(channels_.panels()) : std::ssize(slab);
        lookahead = look_past(boxes_, sweep_, index, box.shape.product() / 8 * panels, source.image,
                              slabs_are_inner || slabs == 1 ? result : Image());
      }
      const Range sources = channels_.sources_of(slab);
      const T* a = boxes_.read(box, source, sources, staged.data());
      const int64_t first_pixel =
          sweep_.first_output + dot(box.start, sweep_.all(&Axis::output_stride));
      product.rows = box.shape.product();
      for (const Channels::GroupPanel& panel : slab) {
        std::ranges::transform(weight_segments_, weight_segments.begin(),
                               [&](int64_t row) { return row * panel.width; });
        product.columns = panel.columns;
        product.a = a + (panel.source - sources.begin);
        product.b = packed_weights + panel.packed * weight_taps_ * channels_.depth();
        product.b_step = weight_step_ * panel.width;
        product.c = output.c + first_pixel * channels_.outputs() + panel.first;
        product.bias = output.bias ? output.bias + panel.first : nullptr;
        if constexpr (std::is_integral_v<T>) {
          product.multipliers = output.multipliers + panel.first;
          kernel(product);
        } else {
          multiply_in_blocks(kernel, product);
        }
      }
    }
  });
}

Slabs filter_slabs(const Channels& channels, int64_t taps, int64_t threads) {
  // Threads that share out the pixels each need a whole gradient of their own, which pays only
  // while that is small.
  constexpr int64_t kSmallGradient = 64 << 10;
  const bool is_small = channels.outputs() * channels.depth() * taps <= kSmallGradient;
  const int64_t parts = is_small ? 1 : std::gcd(std::ssize(channels.panels()), threads);
  return {std::min(round_up(channels.fewest_slabs(), parts), std::ssize(channels.panels())), parts};
}

template <class T>
void sum_in_parallel(const Kernels& kernels, int64_t threads, Slabs slabs, int64_t items, T* total,
                     int64_t size, const std::function<void(Range, Range, T*)>& task) {
  const int64_t across = slabs.parts;
  const int64_t copies = std::min(items, threads / across);
  const int64_t pitch = round_up(size, 32);
  const Scratch<T> partials((copies - 1) * pitch);
  parallel_for(copies * across, [&](int64_t index) {
    const int64_t copy = index / across;
    task(split(slabs.count, across, index % across), split(items, copies, copy),
         copy == 0 ? total : partials.data() + (copy - 1) * pitch);
  });
  const auto add = kernels.map[kLaneOf<T>][static_cast<int>(Function::Add)];
  parallel_ranges(copies > 1 ? size : 0, double(size * copies) / 8, [&](Range range) {
    for (int64_t copy = 0; copy < copies - 1; ++copy) {
      const MapArgument terms[] = {{total + range.begin, -1},
                                   {partials.data() + copy * pitch + range.begin, -1}};
      add(terms, total + range.begin, range.size());
    }
  });
}

namespace {

Boxes filter_boxes(const Sweep& sweep, const Channels& channels, Slabs slabs, int64_t threads,
                   int64_t element_bytes, int64_t lanes) {
  // Each step of the inner loop moves to the next pixel, so the pitch must spread over the cache.
  const int64_t width = channels.staged_pitch(slabs.count);
  const bool stages =
      collides(channels.sources() * element_bytes) || needs_staging(sweep, channels, lanes);
  const int64_t pitch =
      width * element_bytes % 64 == 0 ? friendly_pitch(width, element_bytes) : width;
  const int64_t pixels = std::min(pixels_in_cache(sweep, channels, element_bytes, 256),
                                  ceil_div(sweep.pixels() * slabs.parts, threads));
  return {sweep, pixels, stages ? pitch : 0, channels.sources()};
}

}  // namespace

DirectFilterGradient::DirectFilterGradient(const Kernels& kernels, const Sweep& sweep,
                                           const Channels& channels, int64_t element_bytes)
    : kernels_(kernels),
      sweep_(sweep),
      channels_(channels),
      threads_(threads_for(work_of(sweep, channels, kernels.vector_bytes / element_bytes))),
      slabs_(filter_slabs(channels, sweep.taps(), threads_)),
      boxes_(filter_boxes(sweep, channels, slabs_, threads_, element_bytes,
                          kernels.vector_bytes / element_bytes)) {
  const int64_t taps = sweep.taps();
  append_offsets(join(sweep.all(&Axis::taps), {channels.depth()}), join(boxes_.tap_steps(), {1}),
                 source_rows_);
  append_offsets({taps, channels.depth()}, times({1, taps}, channels.outputs()), result_rows_);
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
        const Scratch<T> packed(boxes_.full_shape().product() * kernels_.panel_vectors *
                                kernels_.lanes<T>());
        const Image image_of_dy{dy, outputs * int64_t{sizeof(T)}};
        const int64_t own_panels = std::ssize(channels_.panels()) * slabs.size() / slabs_.count;
        for (int64_t index = boxes.begin; index < boxes.end; ++index) {
          Lookahead lookahead = look_past(boxes_, sweep_, index, ceil_div(rows, 8) * own_panels,
                                          source.image, image_of_dy);
          for (int64_t slab = slabs.begin; slab < slabs.end; ++slab) {
            add_box(source, dy, boxes_.at(index), channels_.slab(slabs_.count, slab),
                    {staged.data(), packed.data()},
                    {.c = sum, .accumulate = index > boxes.begin, .lookahead = &lookahead});
          }
        }
      });
}

// The rows of the product are the weights of one output channel, and its depth is the pixels.
template <class T>
void DirectFilterGradient::add_box(const Source<T>& source, const T* dy, const Boxes::Box& box,
                                   std::span<const Channels::GroupPanel> slab,
                                   std::pair<T*, T*> scratch, Product<T> product) const {
  const FloatKernels<T>& kernels = kernels_.of<T>();
  const int64_t outputs = channels_.outputs();
  const Range sources = channels_.sources_of(slab);
  const T* a = boxes_.read(box, source, sources, scratch.first);
  const Matrix<const T> box_dy{dy + dot(box.start, sweep_.all(&Axis::output_stride)) * outputs,
                               outputs};
  T* const sum = product.c;
  product.rows = std::ssize(source_rows_);
  product.segments = box.shape.first(Sweep::kWidth).product();
  product.depth = box.shape.back();
  product.a_rows = {source_rows_.data()};
  product.a_segments = {source_lines_.data()};
  product.a_step = boxes_.output_steps().back();
  product.c_rows = {result_rows_.data()};
  for (const Channels::GroupPanel& panel : slab) {
    Matrix<const T> b = box_dy.from(0, panel.first);
    if (panel.columns != panel.width ||
        (collides(outputs * int64_t{sizeof(T)}) && product.rows > 32)) {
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

template void DirectSweep::run(Multiply<float>, const Source<float>&, const float*,
                               const Product<float>&) const;
template void DirectSweep::run(Multiply<double>, const Source<double>&, const double*,
                               const Product<double>&) const;
template void DirectSweep::run(Multiply<int32_t>, const Source<int32_t>&, const int32_t*,
                               const Product<int32_t>&) const;
template void DirectFilterGradient::run(const float*, const float*, float*) const;
template void DirectFilterGradient::run(const double*, const double*, double*) const;
template void sum_in_parallel(const Kernels&, int64_t, Slabs, int64_t, float*, int64_t,
                              const std::function<void(Range, Range, float*)>&);
template void sum_in_parallel(const Kernels&, int64_t, Slabs, int64_t, double*, int64_t,
                              const std::function<void(Range, Range, double*)>&);

}  // namespace gpuops::cpu
