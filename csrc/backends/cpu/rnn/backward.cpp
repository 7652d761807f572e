#include "backends/cpu/rnn/pass.h"

namespace gpuops::cpu::rnn {
namespace {

// One direction's cotangents, for every packed row.
template <class T>
struct Cotangents {
  Cotangents(Carver<T>& carver, const Sizes& sizes, int64_t rows)
      : input_part(carver.take(rows, sizes.gates)),
        hidden_part(sizes.cell == Cell::Gru ? carver.take(rows, sizes.gates) : input_part),
        projected(carver.take(rows, sizes.outputs, sizes.is_projected)),
        unprojected(carver.take(sizes.batch, sizes.hidden, sizes.is_projected)) {}

  Matrix<T> input_part;  // Of the gates.
  Matrix<T> hidden_part;
  Matrix<T> projected;
  Matrix<T> unprojected;  // For one step only.
};

template <class T>
class Backward {
 public:
  Backward(const RecurrentPlan& plan, const Frame& frame)
      : pass_(plan, frame, plan.inputs[plan.layer->input_count()]),
        sizes_(plan.sizes),
        schedule_(pass_.schedule),
        dy_(plan.inputs[plan.layer->input_count() + 1]),
        unit_panels_(make_panels(plan.kernels, sizes_.hidden, sizeof(T))),
        output_panels_(make_panels(plan.kernels, sizes_.outputs, sizeof(T))) {}

  void run() {
    Carver<T> measure;
    Cotangents<T>(measure, sizes_, schedule_.rows());
    const Scratch<T> memory(measure.used * sizes_.directions);
    Carver<T> carver{memory.data()};
    for (int64_t direction = 0; direction < sizes_.directions; ++direction) {
      cotangents_.emplace_back(carver, sizes_, schedule_.rows());
    }
    pass_.for_each_direction([&](int64_t direction) { pack(direction); });
    pass_.exchange_state(&dy_ + 1, true);
    pass_.walk(
        true, std::ssize(unit_panels_), [&](const Work& work) { collect(work); },
        [&](const Work& work) { run_cells(work); });
    pass_.exchange_state(&pass_.plan.outputs[1], false);
    pass_.for_each_direction([&](int64_t direction) { write_weight_gradients(direction); });
    write_dx();
  }

 private:
  void pack(int64_t direction) {
    packed_[direction].emplace_back(pass_.kernels, pass_.weight(direction, Layer::HiddenWeight),
                                    sizes_.gates, sizes_.outputs);
    if (sizes_.is_projected) {
      packed_[direction].emplace_back(pass_.kernels, pass_.weight(direction, Layer::Projection),
                                      sizes_.outputs, sizes_.hidden);
    }
  }

  // Makes the state h's whole cotangent at this step: what the step before in this pass sends back
  // through the hidden weights, and dy.
  void collect(const Work& work) const {
    const Cotangents<T>& own = cotangents_[work.direction];
    const Matrix<T> dh = pass_.state[0][work.direction];
    const int64_t last_step = 2 * work.step - work.next_step;
    if (const Range last = schedule_.running(last_step, work.ranks); last.size() > 0) {
      const Matrix<T> gates = own.hidden_part.from(schedule_.row(last_step, last.begin), 0);
      pass_.for_each_panel(work, output_panels_, [&](size_t index, const Panel&) {
        packed_[work.direction][0].multiply(index, gates, last.size(), dh.from(last.begin, 0),
                                            sizes_.cell == Cell::Gru);
      });
    }
    const Range ranks = schedule_.running(work.step, work.ranks);
    const Range columns = pass_.columns_of(work, output_panels_);
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) {
      T* total = dh.from(rank, columns.begin).data;
      const T* dy =
          pass_.at(dy_, work.step, rank).data + work.direction * sizes_.outputs + columns.begin;
      pass_.kernels.add_to(kLaneOf<T>, total, dy, columns.size());
    }
    if (sizes_.is_projected && ranks.size() > 0) {
      copy_matrix<T>(pass_.kernels, dh.from(ranks.begin, columns.begin),
                     own.projected.from(schedule_.row(work.step, ranks.begin), columns.begin),
                     ranks.size(), columns.size());
    }
  }

  void run_cells(const Work& work) const {
    const Range ranks = schedule_.running(work.step, work.ranks);
    if (ranks.size() == 0) {
      return;
    }
    const Cotangents<T>& own = cotangents_[work.direction];
    const int64_t row = schedule_.row(work.step, ranks.begin);
    const Matrix<T> dh = (sizes_.is_projected ? own.unprojected : pass_.state[0][work.direction])
                             .from(ranks.begin, 0);
    pass_.for_each_panel(work, unit_panels_, [&](size_t index, const Panel& panel) {
      if (sizes_.is_projected) {
        packed_[work.direction][1].multiply(index, own.projected.from(row, 0), ranks.size(), dh,
                                            false);
      }
      CellStep<T> step = pass_.cell_step(work, ranks, panel, dh);
      step.d_input = own.input_part.from(row, panel.first).data;
      step.d_hidden = own.hidden_part.from(row, panel.first).data;
      pass_.kernels.template of<T>().cell_backward[static_cast<int>(sizes_.cell)](step);
    });
  }

  void write_weight_gradients(int64_t direction) const {
    const Cotangents<T>& own = cotangents_[direction];
    const Saved<T>& saved = pass_.saved[direction];
    const auto result = [&](Layer::Weight which) {
      return pass_.frame.template at<T>(
          pass_.plan.outputs[ops::RecurrentGrad::result_for(pass_.layer.weight(direction, which))]);
    };
    const auto outer_products = [&](Matrix<T> left, Matrix<T> right, Layer::Weight which) {
      gemm<T>(pass_.kernels, {left.row_stride,
                              right.row_stride,
                              schedule_.rows(),
                              left.transposed(),
                              right,
                              {result(which), right.row_stride}});
    };
    outer_products(own.input_part, pass_.packed_x, Layer::InputWeight);
    outer_products(own.hidden_part, saved.h_before, Layer::HiddenWeight);
    if (sizes_.is_projected) {
      outer_products(own.projected, saved.unprojected, Layer::Projection);
    }
    sum_rows(pass_.kernels, own.input_part.data, schedule_.rows(), sizes_.gates,
             result(Layer::InputBias));
    if (sizes_.cell == Cell::Gru) {
      sum_rows(pass_.kernels, own.hidden_part.data, schedule_.rows(), sizes_.gates,
               result(Layer::HiddenBias));
    } else {
      std::copy_n(result(Layer::InputBias), sizes_.gates, result(Layer::HiddenBias));
    }
  }

  // The packed x is no longer needed, and takes the packed dx.
  void write_dx() const {
    for (int64_t direction = 0; direction < sizes_.directions; ++direction) {
      gemm<T>(
          pass_.kernels,
          {schedule_.rows(), sizes_.features, sizes_.gates, cotangents_[direction].input_part,
           pass_.weight(direction, Layer::InputWeight), pass_.packed_x, nullptr, direction > 0});
    }
    pass_.for_each_cell(sizes_.features, [&](int64_t step, int64_t rank, bool is_real) {
      const Matrix<T> dx = pass_.at(pass_.plan.outputs[0], step, rank);
      if (is_real) {
        copy_matrix<T>(pass_.kernels, pass_.packed_x.from(schedule_.row(step, rank), 0), dx, 1,
                       sizes_.features);
      } else {
        zero_matrix(pass_.kernels, dx, 1, sizes_.features);
      }
    });
  }

  const Pass<T> pass_;
  const Sizes& sizes_;
  const Schedule& schedule_;
  const Operand& dy_;  // The state's cotangents follow it.
  const std::vector<Panel> unit_panels_;
  const std::vector<Panel> output_panels_;
  std::vector<Cotangents<T>> cotangents_;
  std::vector<PackedMatrix<T>> packed_[2];  // By direction: w_hh, and then the projection.
};

}  // namespace

template <class T>
void backward(const RecurrentPlan& plan, const Frame& frame) {
  Backward<T>(plan, frame).run();
}

template void backward<float>(const RecurrentPlan&, const Frame&);
template void backward<double>(const RecurrentPlan&, const Frame&);

}  // namespace gpuops::cpu::rnn
