#include "backends/cpu/moments.h"

#include "backends/cpu/gemm.h"
#include "backends/cpu/images.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"
#include "core/settings.h"
#include "ops/norm.h"
#include "ops/shape.h"

namespace gpuops::cpu {
namespace {

struct NormalizeByMoments final : Op {
  explicit NormalizeByMoments(double eps) : eps(eps) {}
  std::string_view name() const override { return "normalize"; }

  std::optional<Arrays> lower(const Arrays& in) const override {
    const TensorType results[] = {in[1].type(), in[1].type()};
    const Arrays moments = apply_op(std::make_shared<ChannelMoments>(), {in[0]}, results);
    return Arrays{ops::standardize(in[0], moments[0], moments[1], in[1], in[2], eps), moments[0],
                  moments[1]};
  }

  double eps;
};

template <class T>
void plan_moments_as(Planner& planner) {
  const Operand x = planner.dense_input(0, channels_last(planner.input(0).rank()));
  const Operand mean = planner.row_major_output(0);
  const Operand variance = planner.row_major_output(1);
  const int64_t channels = x.shape[1];
  const int64_t pixels = x.size() / channels;
  const Cuts cuts(pixels, 3.0 * double(x.size() / planner.kernels().lanes<T>()));
  planner.add_step(
      text("one pass over ", x.shape), [=, &kernels = planner.kernels()](const Frame& frame) {
        std::vector parts(cuts.tasks(), Moments<T>(kernels, channels));
        parallel_for(cuts.tasks(), [&](int64_t task) {
          parts[task].add(frame.at<T>(x) + cuts[task].begin * channels, cuts[task].size());
        });
        Moments<T>::combine(parts, frame.at<T>(mean), frame.at<T>(variance));
      });
}

}  // namespace

Graph use_channel_moments(Graph graph, steps::InputLayouts inputs, const steps::Orders& orders) {
  if (lowering_forced || std::ranges::none_of(graph.nodes, steps::is<ops::Normalize>)) {
    return graph;
  }
  const Images images(graph, inputs, orders);
  for (Node& node : graph.nodes) {
    if (const auto* op = node.as<ops::Normalize>()) {
      const TensorType& x = graph.types[node.inputs[0]];
      if (images.is_channels_last(node.inputs[0]) && x.size() >= kLargeImage && !is_half(x.dtype) &&
          x.shape[1] >= kFewestChannels &&
          op->statistics_shape == ops::along_axis(x.rank(), 1, x.shape[1]) &&
          op->statistics_shape == graph.types[node.inputs[1]].shape) {
        node.op = std::make_shared<NormalizeByMoments>(op->eps);
      }
    }
  }
  return graph;
}

void plan_moments(Planner& planner) {
  with_float_type(planner.output_type(0).dtype, [&]<class T>(T) { plan_moments_as<T>(planner); });
}

// The center is the mean of at least an eighth of the pixels so far. Whatever they hold,
// cancellation then costs at most 3 bits.
template <class T>
void Moments<T>::add(const T* pixels, int64_t count) {
  constexpr int64_t kFirstPixels = 8;
  constexpr int64_t kLongestSum = 1024;
  if (sums_.empty() && count > 0) {
    sums_.resize(3 * channels_);
    const int64_t first = std::min(count, kFirstPixels);
    sum_rows(*kernels_, pixels, first, channels_, sums_.data());
    for (T& center : std::span(sums_).first(channels_)) {
      center /= T(first);
    }
    most_pending_ = 8 * first;
  }
  while (count > 0) {
    const int64_t rows = std::min(count, most_pending_ - pending_);
    kernels_->of<T>().add_moments(pixels, rows, channels_, sums_.data());
    pixels += rows * channels_;
    count -= rows;
    if ((pending_ += rows) == most_pending_) {
      note_progress(double(pending_ * channels_) / 4);
      settle();
      most_pending_ = std::min(7 * settled_, kLongestSum);
    }
  }
}

template <class T>
template <class SummaryOf>
void Moments<T>::merge(int64_t count, SummaryOf summary_of) {
  summaries_.resize(channels_);
  const double share = double(count) / double(settled_ + count);
  for (int64_t channel = 0; count > 0 && channel < channels_; ++channel) {
    const Summary more = summary_of(channel);
    Summary& all = summaries_[channel];
    const double gap = more.mean - all.mean;
    all = {all.mean + gap * share,
           all.squares + more.squares + gap * (gap * share * double(settled_))};
  }
  settled_ += count;
}

template <class T>
void Moments<T>::settle() {
  if (pending_ == 0) {
    return;
  }
  const double inverse = 1 / double(pending_);
  merge(std::exchange(pending_, 0), [&](int64_t channel) {
    const double total = std::exchange(sums_[channels_ + channel], 0);
    const double squares = std::exchange(sums_[2 * channels_ + channel], 0);
    return Summary{sums_[channel] + total * inverse, squares - total * inverse * total};
  });
  std::ranges::transform(summaries_, sums_.begin(), [](Summary all) { return T(all.mean); });
}

template <class T>
void Moments<T>::combine(std::span<Moments> parts, T* mean, T* variance) {
  Moments all(*parts[0].kernels_, parts[0].channels_);
  for (Moments& part : parts) {
    part.settle();
    all.merge(part.settled_, [&](int64_t channel) { return part.summaries_[channel]; });
  }
  for (const Summary& summary : all.summaries_) {
    *mean++ = T(summary.mean);
    *variance++ = T(std::max(summary.squares, 0.0) / double(all.settled_));
  }
}

template class Moments<float>;
template class Moments<double>;

}  // namespace gpuops::cpu
