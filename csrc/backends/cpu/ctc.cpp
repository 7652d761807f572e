// Shares the samples of a CTC loss out among the threads.
#include "ops/ctc.h"

#include <cmath>
#include <limits>

#include "backends/cpu/copy.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"

namespace gpuops::cpu {
namespace {

template <class T>
struct CtcKernel {
  void operator()(const Frame& frame) const {
    const double work = double(logits.size() + 4 * logits.shape[0] * labels.size());
    parallel_ranges(logits.shape[1], work, [&](Range range) {
      for (int64_t sample = range.begin; sample < range.end; ++sample) {
        frame.at<T>(losses)[sample] = static_cast<T>(run_sample(frame, sample));
      }
    });
  }

  double run_sample(const Frame& frame, int64_t sample) const {
    const int64_t frames = frame.at<int64_t>(input_lengths)[sample];
    const int64_t label_count = frame.at<int64_t>(target_lengths)[sample];
    const int64_t classes = logits.shape[2];
    const Matrix<T> rows =
        gradient
            ? Matrix<T>{frame.at<T>(gradient) + sample * gradient.strides[1], gradient.strides[0]}
            : Matrix<T>{};
    double loss = label_count > frames ? std::numeric_limits<double>::infinity() : 0;
    if (frames > 0 && label_count <= frames) {
      const Scratch<T> workspace(ctc_workspace(frames, label_count, bool(gradient)));
      loss = kernels.of<T>().ctc({frame.at<T>(logits) + sample * logits.strides[1],
                                  logits.strides[0], rows.data, rows.row_stride, frames, classes,
                                  frame.at<int64_t>(labels) + sample * labels.shape[1], label_count,
                                  blank, workspace.data()});
    }
    if (gradient) {
      const int64_t written = std::isinf(loss) ? 0 : frames;
      zero_matrix(kernels, rows.from(written, 0), logits.shape[0] - written, classes);
      if (const T not_a_number = static_cast<T>(loss); std::isnan(loss)) {
        copy_matrix(kernels, {&not_a_number, 0, 0}, rows, frames, classes);
      }
    }
    return loss;
  }

  const Kernels& kernels;
  int64_t blank;
  Operand logits;
  Operand labels;
  Operand input_lengths;
  Operand target_lengths;
  Operand losses;
  Operand gradient;
};

}  // namespace

void plan_ctc(Planner& planner) {
  using ops::Ctc;
  const Ctc& op = *planner.node().as<Ctc>();
  const Operand logits = planner.input_with_dense_rows(Ctc::Logits);
  const Dims order = logits.strides[0] >= logits.strides[1] ? Dims{0, 1, 2} : Dims{1, 0, 2};
  with_float_type(logits.dtype, [&]<class T>(T) {
    const CtcKernel<T> kernel{planner.kernels(),
                              op.blank,
                              logits,
                              planner.row_major_input(Ctc::Labels),
                              planner.row_major_input(Ctc::InputLengths),
                              planner.row_major_input(Ctc::TargetLengths),
                              planner.row_major_output(0),
                              op.with_gradient ? planner.output(1, order) : Operand()};
    const int64_t workspace =
        ctc_workspace(logits.shape[0], kernel.labels.shape[1], op.with_gradient);
    planner.add_step(text("scaled, with the softmax fused (",
                          choose_algorithm(host(), planner.graph(), planner.node()).reason, ")"),
                     kernel, workspace * int64_t{sizeof(T)} * thread_count());
  });
}

}  // namespace gpuops::cpu
