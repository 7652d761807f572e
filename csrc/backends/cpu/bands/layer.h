// One direction of a convolution, a band at a time.
#pragma once

#include "backends/cpu/bands/bands.h"
#include "backends/cpu/conv/choice.h"
#include "backends/cpu/conv/filter.h"
#include "backends/cpu/conv/sliding.h"
#include "backends/cpu/planner.h"

namespace gpuops::cpu {

template <class T>
class BandLayer {
 public:
  using Reader = typename Sliding<T>::Reader;

  struct Packed {
    std::optional<PackedMatrix<T>> matrix;
    Memory stencil;
  };

  BandLayer(const Kernels& kernels, const ops::Conv& op);
  BandLayer(const BandLayer&) = delete;

  const ConvProblem& problem() const { return problem_; }
  // The image that a sweep writes.
  const Lines& written() const { return problem_.is_data ? bands_.x : bands_.y; }
  // How often one band advances its Lookahead, and the vector instructions of all bands.
  int64_t advances() const;
  double work() const;

  std::shared_ptr<const Packed> pack(const Frame& frame, const Operand& w) const;
  // Writes the band's lines of the result, the first at `result`.
  void sweep(int64_t band, const Reader& source, const Packed& weights, const T* bias, T* result,
             Lookahead& lookahead) const;

  // A weight gradient is added up in an order of its own.
  int64_t sum_size() const;
  void add_gradient(int64_t band, const Reader& x, const Reader& dy, T* sum,
                    Lookahead& lookahead) const;
  void finish_gradient(const T* sum, T* dw) const;

 private:
  const Kernels& kernels_;
  Bands bands_;
  ConvProblem problem_;
  std::optional<Sliding<T>> sliding_;
  std::optional<Channels> channels_;
  std::optional<DirectFilterGradient> filter_;
};

}  // namespace gpuops::cpu
