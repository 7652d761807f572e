#include "backends/cpu/bands/layer.h"

namespace gpuops::cpu {

template <class T>
BandLayer<T>::BandLayer(const Kernels& kernels, const ops::Conv& op)
    : kernels_(kernels), bands_(op, sizeof(T)), problem_(op) {
  if (!bands_.is_pointwise) {
    sliding_.emplace(kernels, problem_.sweeps, problem_.groups, problem_.depth,
                     problem_.forward.taps());
    return;
  }
  channels_.emplace(kernels, 1, problem_.depth, problem_.columns, sizeof(T),
                    Channels::Narrow::Waste);
  if (problem_.is_filter) {
    filter_.emplace(kernels, problem_.forward, *channels_, sizeof(T));
  }
}

template <class T>
int64_t BandLayer<T>::advances() const {
  if (sliding_) {
    return sliding_->advances_of_line();
  }
  return filter_ ? filter_->advances_of_run(bands_.y.length)
                 : bands_.y.length / 6 * std::ssize(channels_->panels());
}

template <class T>
double BandLayer<T>::work() const {
  return sliding_ ? sliding_->work() : work_of(problem_.forward, *channels_, kernels_.lanes<T>());
}

template <class T>
auto BandLayer<T>::pack(const Frame& frame, const Operand& w) const
    -> std::shared_ptr<const Packed> {
  const Weights<T> weights = problem_.weights(frame.at<T>(w), w);
  return frame.packed<Packed>(
      w, problem_.format(kernels_, sliding_ ? "sliding bands" : "pointwise bands"), [&] {
        return sliding_ ? Packed{.stencil = sliding_->pack(weights)}
                        : Packed{PackedMatrix<T>(
                              kernels_, {weights.data, weights.depth_stride, weights.column_stride},
                              problem_.depth, problem_.columns)};
      });
}

template <class T>
void BandLayer<T>::sweep(int64_t band, const Reader& source, const Packed& weights, const T* bias,
                         T* result, Lookahead& lookahead) const {
  if (sliding_) {
    sliding_->run_line(band / bands_.per_sample, band % bands_.per_sample, source,
                       {.w = weights.stencil.template data<T>(),
                        .y = result,
                        .bias = bias,
                        .lookahead = &lookahead},
                       bands_.lines_of(written(), band).begin * written().length, false);
    return;
  }
  const Matrix<const T> line{source(band), problem_.depth};
  for (size_t panel = 0; panel < weights.matrix->panels().size(); ++panel) {
    weights.matrix->multiply(panel, line, bands_.y.pixels_in(band), {result, problem_.columns},
                             false, bias, &lookahead);
  }
}

template <class T>
int64_t BandLayer<T>::sum_size() const {
  return sliding_ ? sliding_->packed_size() : problem_.depth * problem_.columns;
}

template <class T>
void BandLayer<T>::add_gradient(int64_t band, const Reader& x, const Reader& dy, T* sum,
                                Lookahead& lookahead) const {
  if (filter_) {
    const bool swaps = problem_.is_swapped;
    filter_->add_run((swaps ? dy : x)(band), (swaps ? x : dy)(band), bands_.y.pixels_in(band), sum,
                     lookahead);
  } else if (const Range line = bands_.lines_of(bands_.y, band); line.size() > 0) {
    sliding_->run_line(band / bands_.per_sample, band % bands_.per_sample, x,
                       {.w = sum, .y = const_cast<T*>(dy(line.begin)), .lookahead = &lookahead},
                       line.begin * bands_.y.length, true);
  }
}

template <class T>
void BandLayer<T>::finish_gradient(const T* sum, T* dw) const {
  if (sliding_) {
    sliding_->unpack(sum, dw);
  } else {
    std::copy_n(sum, sum_size(), dw);
  }
}

template class BandLayer<float>;
template class BandLayer<double>;

}  // namespace gpuops::cpu
