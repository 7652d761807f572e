#include "backends/cpu/conv/planes.h"

#include <numeric>

#include "backends/cpu/gemm.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {
namespace {

using Axis = Sweep::Axis;

// One sweep over one plane, as products in the diagonal form. They read a padded copy of the plane
// in which each line is split by the phases of the stride, so that a tap's cells are neighbours.
template <class T>
class PlaneSweep {
 public:
  PlaneSweep(const Kernels& kernels, const Sweep& sweep)
      : kernels_(kernels),
        lanes_(kernels.lanes<T>()),
        sweep_(sweep),
        height_(sweep.axes[Sweep::kHeight]),
        width_(sweep.axes.back()),
        phase_size_(ceil_div(width_.window(width_.outputs), width_.stride)),
        pitch_(width_.stride * phase_size_) {
    for (int64_t tap = 0; tap < sweep.taps(); ++tap) {
      taps_.push_back(tap / width_.taps * height_.dilation * pitch_ +
                      place_of(tap % width_.taps * width_.dilation));
    }
    for (int64_t row = 0; row < height_.outputs; ++row) {
      for (int64_t start = 0; start < width_.outputs; start += lanes_) {
        const int64_t column = std::min(start, width_.outputs - lanes_);  // The last overlaps.
        sources_.push_back(row * height_.stride * pitch_ + column);
        outputs_.push_back(sweep.first_output + row * height_.output_stride + column);
      }
    }
  }

  int64_t staged_size() const { return height_.window(height_.outputs) * pitch_; }
  double work() const { return double(std::ssize(sources_) * (sweep_.taps() + 8)); }

  // Leaves the padding as it is.
  void stage(const T* plane, T* staged) const {
    const auto real_cells = [](const Axis& axis) {
      return Range{std::max<int64_t>(axis.before, 0),
                   std::min(axis.before + axis.inputs, axis.window(axis.outputs))};
    };
    const Range rows = real_cells(height_);
    const Range columns = real_cells(width_);
    const int64_t end = rows.size() > 0 ? std::min(columns.begin + width_.stride, columns.end) : 0;
    for (int64_t column = columns.begin; column < end; ++column) {
      const T* from =
          plane + (rows.begin - height_.before) * width_.inputs + column - width_.before;
      copy_matrix<T>(kernels_, {from, width_.inputs, width_.stride},
                     {staged + rows.begin * pitch_ + place_of(column), pitch_}, rows.size(),
                     ceil_div(columns.end - column, width_.stride));
    }
  }

  // `w` has all taps of one channel.
  void convolve(const T* staged, const T* w, T bias, T* result) const {
    const Scratch<T> scratch((1 + sweep_.taps()) * lanes_);
    T* const vectors = scratch.data();  // The bias and then each weight, in all lanes.
    std::fill_n(vectors, lanes_, bias);
    for (int64_t row = 0; row < height_.taps; ++row) {
      copy_matrix<T>(kernels_,
                     {w + sweep_.first_tap + row * height_.tap_stride, width_.tap_stride, 0},
                     {vectors + (1 + row * width_.taps) * lanes_, lanes_}, width_.taps, lanes_);
    }
    const int64_t depth = width_.stride == 1 ? width_.taps : 1;
    kernels_.of<T>().multiply_diagonal(
        {.rows = std::ssize(sources_),
         .columns = lanes_,
         .segments = sweep_.taps() / depth,
         .depth = depth,
         .a = staged,
         .a_rows = {sources_.data()},
         .a_segments = {depth == 1 ? taps_.data() : nullptr, height_.dilation * pitch_},
         .a_step = width_.dilation,
         .b = vectors + lanes_,
         .b_segments = {.step = depth * lanes_},
         .b_step = lanes_,
         .c = result,
         .c_rows = {outputs_.data()},
         .bias = vectors});
  }

  // A vector of partial sums for each tap, and another for the last vector of the lines.
  int64_t parts_size() const { return 2 * sweep_.taps() * lanes_; }

  void add_gradient(const T* staged, const T* dy, T* parts) const {
    const auto add = [&](int64_t column, int64_t vectors, T* own_parts) {
      multiply_in_blocks<T>(kernels_.of<T>().multiply_diagonal,
                            {.rows = sweep_.taps(),
                             .columns = lanes_,
                             .segments = height_.outputs,
                             .depth = vectors,
                             .a = staged + column,
                             .a_rows = {taps_.data()},
                             .a_segments = {.step = height_.stride * pitch_},
                             .a_step = lanes_,
                             .b = dy + column,
                             .b_segments = {.step = width_.outputs},
                             .b_step = lanes_,
                             .c = own_parts,
                             .c_rows = {.step = 2 * lanes_},
                             .accumulate = true});
    };
    add(0, width_.outputs / lanes_, parts);
    if (width_.outputs % lanes_ > 0) {
      add(width_.outputs - lanes_, 1, parts + lanes_);
    }
  }

  // Without the lanes in which the last vector overlaps.
  double total_of(const T* parts, int64_t tap) const {
    const T* whole = parts + 2 * tap * lanes_;
    const T* end = whole + 2 * lanes_;
    return std::accumulate(whole, whole + lanes_, 0.0) +
           std::accumulate(end - width_.outputs % lanes_, end, 0.0);
  }

 private:
  int64_t place_of(int64_t column) const {
    return column % width_.stride * phase_size_ + column / width_.stride;
  }

  const Kernels& kernels_;
  int64_t lanes_;
  Sweep sweep_;
  Axis height_;
  Axis width_;
  int64_t phase_size_;
  int64_t pitch_;
  std::vector<int64_t> taps_;
  std::vector<int64_t> sources_;  // For each vector of outputs.
  std::vector<int64_t> outputs_;
};

template <class T>
T* plane_of(const Frame& frame, const Operand& images, int64_t index) {
  return frame.at<T>(images) + index * images.shape.from(2).product();
}

template <class T>
void plan_sweeps(Planner& planner, const ConvProblem& problem, std::string_view how) {
  const Operand source = planner.row_major_input(0);
  const Operand w = planner.row_major_input(1);
  const Operand bias = planner.node().inputs.size() > 2 ? planner.row_major_input(2) : Operand();
  const Operand result = planner.row_major_output(0);
  const int64_t channels = problem.groups;
  const int64_t planes = source.shape[0] * channels;
  std::vector<PlaneSweep<T>> sweeps;
  int64_t staged_size = 0;
  double work = 0;
  for (const Sweep& sweep : problem.sweeps) {
    staged_size += sweeps.emplace_back(planner.kernels(), sweep).staged_size();
    work += double(planes) * sweeps.back().work();
  }
  planner.add_step(how, [=](const Frame& frame) {
    parallel_ranges(planes, work, [&](Range range) {
      const Scratch<T> scratch(staged_size);
      std::fill_n(scratch.data(), staged_size, T(0));
      for (int64_t plane = range.begin; plane < range.end; ++plane) {
        T* staged = scratch.data();
        for (const PlaneSweep<T>& sweep : sweeps) {
          sweep.stage(plane_of<T>(frame, source, plane), staged);
          sweep.convolve(staged, plane_of<T>(frame, w, plane % channels),
                         bias ? frame.at<T>(bias)[plane % channels] : 0,
                         plane_of<T>(frame, result, plane));
          staged += sweep.staged_size();
        }
      }
    });
  });
}

template <class T>
void plan_filter(Planner& planner, const ConvProblem& problem, std::string_view how) {
  const Operand x = planner.row_major_input(0);
  const Operand dy = planner.row_major_input(1);
  const Operand dw = planner.row_major_output(0);
  const int64_t channels = problem.groups;
  const int64_t planes = x.shape[0] * channels;
  const PlaneSweep<T> sweep(planner.kernels(), problem.forward);
  planner.add_step(how, [=](const Frame& frame) {
    parallel_ranges(channels, double(planes) * sweep.work(), [&](Range range) {
      const Scratch<T> staged(sweep.staged_size());
      std::fill_n(staged.data(), sweep.staged_size(), T(0));
      const Scratch<T> parts(sweep.parts_size());
      for (int64_t channel = range.begin; channel < range.end; ++channel) {
        // Sums of sums round better than one long one.
        constexpr int64_t kSamplesPerPart = 32;
        std::vector<double> sums(dw.size() / channels);
        for (int64_t plane = channel; plane < planes;) {
          std::fill_n(parts.data(), sweep.parts_size(), T(0));
          for (int64_t left = kSamplesPerPart; left > 0 && plane < planes;
               --left, plane += channels) {
            sweep.stage(plane_of<T>(frame, x, plane), staged.data());
            sweep.add_gradient(staged.data(), plane_of<T>(frame, dy, plane), parts.data());
          }
          for (int64_t tap = 0; tap < std::ssize(sums); ++tap) {
            sums[tap] += sweep.total_of(parts.data(), tap);
          }
        }
        std::ranges::transform(sums, plane_of<T>(frame, dw, channel),
                               [](double sum) { return static_cast<T>(sum); });
      }
    });
  });
}

}  // namespace

bool suits_planes(const ConvProblem& problem) {
  // A smaller plane would not pay for starting on it, and a larger one's copy would leave the
  // cache.
  constexpr int64_t kFewestColumns = 24;
  constexpr int64_t kFewestOutputs = 512;
  constexpr double kMostCells = 1 << 17;
  for (const Sweep& sweep : problem.sweeps) {
    const auto& [batch, depth, height, width] = sweep.axes;
    const bool is_flat = depth.inputs == 1 && depth.window(depth.outputs) == 1 && depth.before == 0;
    const double cells =
        double(height.window(height.outputs)) * double(width.window(width.outputs));
    if (!is_flat || width.output_stride != 1 || width.outputs < kFewestColumns ||
        height.outputs * width.outputs < kFewestOutputs || cells > kMostCells) {
      return false;
    }
  }
  const Dims result = problem.forward.all(problem.is_data ? &Axis::inputs : &Axis::outputs);
  return problem.is_depthwise() && problem.forward.taps() > 1 &&
         problem.pixels_written() == result.product();
}

void plan_planes(Planner& planner, const ConvProblem& problem, std::string_view how) {
  with_float_type(planner.output_type(0).dtype, [&]<class T>(T) {
    problem.is_filter ? plan_filter<T>(planner, problem, how)
                      : plan_sweeps<T>(planner, problem, how);
  });
}

}  // namespace gpuops::cpu
