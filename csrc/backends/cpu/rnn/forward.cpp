#include "backends/cpu/rnn/pass.h"

namespace gpuops::cpu::rnn {
namespace {

template <class T>
class Forward {
 public:
  Forward(const RecurrentPlan& plan, const Frame& frame)
      : pass_(plan, frame, plan.outputs.back()),
        sizes_(plan.sizes),
        schedule_(pass_.schedule),
        y_(plan.outputs[0]),
        unit_panels_(make_panels(plan.kernels, sizes_.hidden, sizeof(T))),
        output_panels_(make_panels(plan.kernels, sizes_.outputs, sizeof(T))) {}

  void run() {
    pass_.exchange_state(&pass_.plan.inputs[Layer::kState], true);
    pass_.for_each_direction([&](int64_t direction) { prepare(direction); });
    pass_.for_each_cell(0, [&](int64_t step, int64_t rank, bool is_real) {
      if (!is_real) {
        zero_matrix(pass_.kernels, pass_.at(y_, step, rank), 1, y_.shape[2]);
      }
    });
    pass_.walk(
        false, std::ssize(unit_panels_), [&](const Work& work) { run_cells(work); },
        [&](const Work& work) { emit(work); });
    pass_.exchange_state(&pass_.plan.outputs[1], false);
  }

 private:
  // A GRU's reset gate scales the candidate's hidden part, which so has to be kept apart.
  bool is_apart(int64_t gate) const { return sizes_.cell == Cell::Gru && gate == 2; }

  // Packs the weights, and computes the input's part of the gates for all steps.
  void prepare(int64_t direction) {
    const int64_t hidden = sizes_.hidden;
    const T* hidden_bias = pass_.weight(direction, Layer::HiddenBias).data;
    const T* input_bias = pass_.weight(direction, Layer::InputBias).data;
    std::vector<T> bias(input_bias, input_bias + sizes_.gates);
    const Matrix<T> weights = pass_.weight(direction, Layer::HiddenWeight).transposed();
    for (int64_t gate = 0; gate < gate_count(sizes_.cell); ++gate) {
      packed_[direction].emplace_back(pass_.kernels, weights.from(0, gate * hidden), sizes_.outputs,
                                      hidden);
      for (int64_t unit = gate * hidden; !is_apart(gate) && unit < (gate + 1) * hidden; ++unit) {
        bias[unit] += hidden_bias[unit];
      }
    }
    if (sizes_.is_projected) {
      packed_[direction].emplace_back(pass_.kernels,
                                      pass_.weight(direction, Layer::Projection).transposed(),
                                      hidden, sizes_.outputs);
    }
    gemm<T>(pass_.kernels, {schedule_.rows(), sizes_.gates, sizes_.features, pass_.packed_x,
                            pass_.weight(direction, Layer::InputWeight).transposed(),
                            pass_.saved[direction].gates, bias.data()});
  }

  void run_cells(const Work& work) const {
    const Range ranks = schedule_.running(work.step, work.ranks);
    if (ranks.size() == 0) {
      return;
    }
    const Saved<T>& saved = pass_.saved[work.direction];
    const int64_t row = schedule_.row(work.step, ranks.begin);
    const Matrix<T> h_before = saved.h_before.from(row, 0);
    const Matrix<T> h = sizes_.is_projected ? saved.unprojected.from(row, 0)
                                            : pass_.state[0][work.direction].from(ranks.begin, 0);
    pass_.for_each_panel(work, unit_panels_, [&](size_t index, const Panel& panel) {
      for (int64_t gate = 0; gate < gate_count(sizes_.cell); ++gate) {
        const PackedMatrix<T>& weights = packed_[work.direction][gate];
        const int64_t first = gate * sizes_.hidden;
        if (is_apart(gate)) {
          const T* bias = pass_.weight(work.direction, Layer::HiddenBias).data + first;
          weights.multiply(index, h_before, ranks.size(), saved.extra.from(row, 0), false, bias);
        } else {
          weights.multiply(index, h_before, ranks.size(), saved.gates.from(row, first), true);
        }
      }
      pass_.kernels.template of<T>().cell_forward[static_cast<int>(sizes_.cell)](
          pass_.cell_step(work, ranks, panel, h));
    });
  }

  // Projects if need be, and passes h on to y and to the next step.
  void emit(const Work& work) const {
    const Range ranks = schedule_.running(work.step, work.ranks);
    const Saved<T>& saved = pass_.saved[work.direction];
    const Matrix<T> h = pass_.state[0][work.direction];
    if (sizes_.is_projected && ranks.size() > 0) {
      const Matrix<T> unprojected =
          saved.unprojected.from(schedule_.row(work.step, ranks.begin), 0);
      pass_.for_each_panel(work, output_panels_, [&](size_t index, const Panel&) {
        packed_[work.direction].back().multiply(index, unprojected, ranks.size(),
                                                h.from(ranks.begin, 0), false);
      });
    }
    const Range columns = pass_.columns_of(work, output_panels_);
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      const Matrix<T> y =
          pass_.at(y_, work.step, rank).from(0, work.direction * sizes_.outputs + columns.begin);
      copy_matrix<T>(pass_.kernels, h.from(rank, columns.begin), y, 1, columns.size());
    }
    if (const Range next = schedule_.running(work.next_step, work.ranks); next.size() > 0) {
      copy_matrix<T>(pass_.kernels, h.from(next.begin, columns.begin),
                     saved.h_before.from(schedule_.row(work.next_step, next.begin), columns.begin),
                     next.size(), columns.size());
    }
  }

  const Pass<T> pass_;
  const Sizes& sizes_;
  const Schedule& schedule_;
  const Operand& y_;
  const std::vector<Panel> unit_panels_;
  const std::vector<Panel> output_panels_;
  std::vector<PackedMatrix<T>> packed_[2];  // By direction: each gate's, and then the projection.
};

}  // namespace

template <class T>
void forward(const RecurrentPlan& plan, const Frame& frame) {
  Forward<T>(plan, frame).run();
}

template void forward<float>(const RecurrentPlan&, const Frame&);
template void forward<double>(const RecurrentPlan&, const Frame&);

}  // namespace gpuops::cpu::rnn
