#include "backends/cpu/conv/direct.h"

#include <numeric>

namespace gpuops::cpu {

using Axis = Sweep::Axis;

DirectSweep::Partition DirectSweep::partition(const Sweep& sweep, const Channels& channels,
                                              int64_t element_bytes, int64_t lanes,
                                              bool always_stages) {
  constexpr int64_t kFewestPixels = 48;
  int64_t slabs = channels.fewest_slabs();
  int64_t pixels = pixels_in_cache(sweep, channels, element_bytes, 128);
  const int64_t threads = threads_for(work_of(sweep, channels, lanes));
  if (const int64_t tasks = 4 * threads;
      threads > 1 && slabs * ceil_div(sweep.pixels(), pixels) < tasks) {
    // Few pixels, as in one small image: threads are better off sharing out the weights.
    const int64_t panels = std::ssize(channels.panels());
    if (channels.outputs() * sweep.taps() > sweep.pixels()) {
      // Equal slabs, unless those would leave the threads short of tasks.
      const int64_t equal = std::gcd(panels, tasks);
      const bool are_enough = equal * (sweep.pixels() / kFewestPixels) >= tasks;
      slabs = std::max(slabs, are_enough ? equal : std::min(panels, tasks));
    }
    pixels = std::clamp<int64_t>(sweep.pixels() / ceil_div(tasks, slabs),
                                 std::min(pixels, kFewestPixels), pixels);
  }
  if (sweep.is_pointwise()) {  // Its boxes can have any size, so each thread gets equally many.
    const int64_t boxes = ceil_div(sweep.pixels(), pixels);
    pixels = ceil_div(sweep.pixels(), round_up(boxes, threads / std::gcd(threads, slabs)));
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
  append_offsets(boxes_.full_shape(), sweep.all(&Axis::output_stride).times(channels.outputs()),
                 output_rows_);

  // The taps along the width join the inner loop when they continue it evenly.
  Dims taps = sweep.all(&Axis::taps);
  const Dims weight_steps = sweep.all(&Axis::tap_stride).times(depth_);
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
                      const Product<T>& output, const Proceed& proceed) const {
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
                              slabs_are_inner || slabs == 1 ? result : Image(), kCachedBytes<T>);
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
          product.requantization.multipliers = output.requantization.multipliers + panel.first;
          kernel(product);
        } else {
          multiply_in_blocks(kernel, product);
        }
        if (proceed && &panel == &channels_.panels()[0] &&
            !proceed({first_pixel, first_pixel + product.rows})) {
          return;
        }
      }
    }
  });
}

template void DirectSweep::run(Multiply<float>, const Source<float>&, const float*,
                               const Product<float>&, const Proceed&) const;
template void DirectSweep::run(Multiply<double>, const Source<double>&, const double*,
                               const Product<double>&, const Proceed&) const;
template void DirectSweep::run(Multiply<int32_t>, const Source<int32_t>&, const int32_t*,
                               const Product<int32_t>&, const Proceed&) const;

}  // namespace gpuops::cpu
