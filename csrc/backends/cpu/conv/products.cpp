#include "backends/cpu/conv/products.h"

#include "backends/cpu/conv/filter.h"

namespace gpuops::cpu {
namespace {

// Row-major images, cut into pieces of at most kLongest pixels.
class Pieces {
 public:
  explicit Pieces(const Dims& shape)
      : images_(shape[0]), pixels_(shape.from(2).product()), cuts_(ceil_div(pixels_, kLongest)) {}

  int64_t count() const { return images_ * cuts_; }
  int64_t pixels(int64_t piece) const { return std::min(kLongest, pixels_ - first(piece)); }

  // With a row for each channel.
  template <class T>
  Matrix<T> of(const Frame& frame, const Operand& images, int64_t piece) const {
    return {frame.at<T>(images) + piece / cuts_ * images.shape[1] * pixels_ + first(piece),
            pixels_};
  }

 private:
  static constexpr int64_t kLongest = 384;

  int64_t first(int64_t piece) const { return piece % cuts_ * kLongest; }

  int64_t images_;
  int64_t pixels_;
  int64_t cuts_;
};

template <class T>
double work_of_product(const Kernels& kernels, const Operand& first, const Operand& second) {
  return double(first.size()) * double(second.shape[1]) / double(2 * kernels.lanes<T>());
}

template <class T>
void plan_sweep(Planner& planner, const ConvProblem& problem, std::string_view how) {
  const Kernels& kernels = planner.kernels();
  const Operand source = planner.row_major_input(0);
  const Operand w = planner.input(1);
  const Operand bias = planner.node().inputs.size() > 2 ? planner.input(2) : Operand();
  const Operand result = planner.row_major_output(0);
  const Pieces pieces(source.shape);
  // With few pieces, each product is shared out instead.
  const double work =
      pieces.count() >= 2 * thread_count() ? work_of_product<T>(kernels, source, result) : 0;
  planner.add_step(how, [=, &kernels, is_data = problem.is_data](const Frame& frame) {
    const Matrix<const T> weights{frame.at<T>(w), w.strides[is_data], w.strides[!is_data]};
    parallel_ranges(pieces.count(), work, [&](Range range) {
      for (int64_t piece = range.begin; piece < range.end; ++piece) {
        const Gemm<T> job{result.shape[1],
                          pieces.pixels(piece),
                          source.shape[1],
                          weights,
                          pieces.of<T>(frame, source, piece),
                          pieces.of<T>(frame, result, piece),
                          nullptr,
                          bool(bias)};
        if (bias) {
          copy_matrix<T>(kernels, {frame.at<T>(bias), bias.strides[0], 0}, job.c, job.rows,
                         job.columns);
        }
        gemm(kernels, job);
      }
    });
  });
}

// The thinner image is the one that has to be packed, and so gives the columns.
template <class T>
void plan_filter(Planner& planner, std::string_view how) {
  const Kernels& kernels = planner.kernels();
  const TensorType& type = planner.output_type(0);
  const bool is_swapped = type.shape[0] < type.shape[1];
  const Operand wide = planner.row_major_input(!is_swapped);
  const Operand thin = planner.row_major_input(is_swapped);
  const Operand dw = planner.output(
      0, is_swapped ? join({1, 0}, Dims::range(type.rank()).from(2)) : Dims::range(type.rank()));
  const Pieces pieces(wide.shape);
  const int64_t threads =
      dw.size() <= kSmallGradient ? threads_for(work_of_product<T>(kernels, wide, thin)) : 1;
  planner.add_step(how, [=, &kernels](const Frame& frame) {
    sum_in_parallel<T>(kernels, threads, {1, 1}, pieces.count(), frame.at<T>(dw), dw.size(),
                       [&](Range, Range range, T* sum) {
                         for (int64_t piece = range.begin; piece < range.end; ++piece) {
                           gemm<T>(kernels, {wide.shape[1],
                                             thin.shape[1],
                                             pieces.pixels(piece),
                                             pieces.of<T>(frame, wide, piece),
                                             pieces.of<T>(frame, thin, piece).transposed(),
                                             {sum, thin.shape[1]},
                                             nullptr,
                                             piece > range.begin});
                         }
                       });
  });
}

}  // namespace

bool suits_products(const ConvProblem& problem) {
  const bool is_thin = problem.depth * problem.columns <= 128 * (problem.depth + problem.columns);
  return problem.groups == 1 && problem.forward.is_pointwise() && is_thin;
}

void plan_products(Planner& planner, const ConvProblem& problem, std::string_view how) {
  with_float_type(planner.output_type(0).dtype, [&]<class T>(T) {
    problem.is_filter ? plan_filter<T>(planner, how) : plan_sweep<T>(planner, problem, how);
  });
}

}  // namespace gpuops::cpu
