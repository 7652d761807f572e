// What the forward and backward passes of a recurrent layer share.
//
// Samples are sorted by length, so the ones that are still running at a step are always the first
// few, and padding costs nothing. All real (step, sample) pairs are packed as the rows of one
// matrix: the input's part of the gates, dx and each weight gradient are then one large product,
// and only the product with the hidden state is left inside the loop over time.
#pragma once

#include "backends/cpu/gemm.h"
#include "backends/cpu/planner.h"
#include "backends/cpu/rnn/schedule.h"
#include "ops/rnn.h"

namespace gpuops::cpu::rnn {

using Layer = ops::RecurrentLayer;

struct Sizes {
  Sizes(const Layer& layer, const std::vector<TensorType>& inputs)
      : cell(layer.cell),
        is_projected(layer.projected),
        directions(static_cast<int64_t>(layer.directions)),
        steps(inputs[Layer::kX].shape[0]),
        batch(inputs[Layer::kX].shape[1]),
        features(inputs[Layer::kX].shape[2]),
        gates(inputs[layer.weight(0, Layer::HiddenWeight)].shape[0]),
        hidden(gates / gate_count(cell)),
        outputs(inputs[Layer::kState].shape[2]) {}

  Cell cell;
  bool is_projected;
  int64_t directions;
  int64_t steps;
  int64_t batch;
  int64_t features;
  int64_t gates;  // The units of all gates.
  int64_t hidden;
  int64_t outputs;
};

// Hands out matrices from one block of memory, or with no memory only measures them.
template <class T>
struct Carver {
  Matrix<T> take(int64_t rows, int64_t columns, bool needed = true) {
    const int64_t start = std::exchange(used, used + (needed ? round_up(rows * columns, 16) : 0));
    return {memory ? memory + start : nullptr, needed ? columns : 0};
  }

  T* memory = nullptr;
  int64_t used = 0;
};

// What the forward pass of one direction keeps for the gradient. See CellStep.
template <class T>
struct Saved {
  Saved(Carver<T>& carver, const Sizes& sizes, int64_t rows)
      : gates(carver.take(rows, sizes.gates)),
        h_before(carver.take(rows, sizes.outputs)),
        previous(sizes.cell == Cell::Gru
                     ? h_before
                     : carver.take(rows, sizes.hidden, sizes.cell == Cell::Lstm)),
        extra(carver.take(rows, sizes.hidden, gate_count(sizes.cell) > 1)),
        unprojected(carver.take(rows, sizes.hidden, sizes.is_projected)) {}

  Matrix<T> gates;
  Matrix<T> h_before;
  Matrix<T> previous;
  Matrix<T> extra;
  Matrix<T> unprojected;
};

struct RecurrentPlan {
  const Kernels& kernels;
  std::shared_ptr<const Layer> layer;
  Sizes sizes;
  bool splits_hidden;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

// One direction, some samples, and one of `parts` shares of the units, at one step.
struct Work {
  int64_t direction;
  int64_t step;
  int64_t next_step;  // In the order of this pass.
  Range ranks;
  int64_t part;
  int64_t parts;
};

// What the two passes share.
template <class T>
struct Pass {
  Pass(const RecurrentPlan& plan, const Frame& frame, const Operand& reserve)
      : plan(plan),
        frame(frame),
        kernels(plan.kernels),
        layer(*plan.layer),
        sizes(plan.sizes),
        schedule(frame.at<int64_t>(plan.inputs[Layer::kLengths]), sizes.batch),
        state_memory(2 * sizes.directions *
                     round_up(sizes.batch * std::max(sizes.hidden, sizes.outputs), 16)),
        x_memory(schedule.rows() * sizes.features),
        packed_x{x_memory.data(), sizes.features} {
    Carver<T> reserved{frame.at<T>(reserve)};
    Carver<T> states{state_memory.data()};
    for (int64_t direction = 0; direction < sizes.directions; ++direction) {
      saved.emplace_back(reserved, sizes, schedule.rows());
      state[0].push_back(states.take(sizes.batch, sizes.outputs));
      state[1].push_back(states.take(sizes.batch, sizes.hidden));
    }
    const Operand& x = plan.inputs[Layer::kX];
    for_each_cell(sizes.features, [&](int64_t step, int64_t rank, bool is_real) {
      if (is_real) {
        copy_matrix<T>(kernels, at(x, step, rank), packed_x.from(schedule.row(step, rank), 0), 1,
                       sizes.features);
      }
    });
  }

  // The vector that a sequence or a state has for one sample.
  Matrix<T> at(const Operand& array, int64_t first_index, int64_t rank) const {
    return {frame.at<T>(array) + first_index * array.strides[0] +
                schedule.sample(rank) * array.strides[1],
            0, array.strides[2]};
  }

  Matrix<T> weight(int64_t direction, Layer::Weight which) const {
    const Operand& array = plan.inputs[layer.weight(direction, which)];
    return {frame.at<T>(array), array.strides[0], array.strides.back()};
  }

  // Calls `visit(step, rank, is_real)` for all of the padded batch.
  template <class Visit>
  void for_each_cell(int64_t width, const Visit& visit) const {
    parallel_ranges(sizes.steps, double(sizes.steps * sizes.batch * (width + 64)) / 8,
                    [&](Range steps) {
                      for (int64_t step = steps.begin; step < steps.end; ++step) {
                        for (int64_t rank = 0; rank < sizes.batch; ++rank) {
                          visit(step, rank, step < schedule.length(rank));
                        }
                      }
                    });
  }

  // With two threads each takes a direction. Otherwise each direction's products are shared out.
  template <class Visit>
  void for_each_direction(const Visit& visit) const {
    const double work =
        double((schedule.rows() + 8) * sizes.gates) * double(sizes.features + sizes.outputs) / 16;
    parallel_ranges(sizes.directions, thread_count() == 2 ? work : 0, [&](Range directions) {
      for (int64_t direction = directions.begin; direction < directions.end; ++direction) {
        visit(direction);
      }
    });
  }

  // Between the caller's arrays, which start at `arrays`, and the sorted state.
  void exchange_state(const Operand* arrays, bool loads) const {
    for (size_t part = 0; part < layer.state_count(); ++part) {
      for (int64_t direction = 0; direction < sizes.directions; ++direction) {
        for (int64_t rank = 0; rank < sizes.batch; ++rank) {
          const Matrix<T> theirs = at(arrays[part], direction, rank);
          const Matrix<T> ours = state[part][direction].from(rank, 0);
          copy_matrix<T>(kernels, loads ? theirs : ours, loads ? ours : theirs, 1,
                         arrays[part].shape[2]);
        }
      }
    }
  }

  // Goes through time, with or against each direction. A step has two halves, and unless the layer
  // is projected they work on the same units and need no barrier between them. The turn before the
  // first step or after the last has only one half.
  template <class First, class Second>
  void walk(bool backward, int64_t panels, const First& first, const Second& second) const {
    const int64_t steps = schedule.steps();
    const auto work_at = [&](int64_t turn, int64_t direction, Range ranks, int64_t part,
                             int64_t parts) {
      const int64_t position = backward ? turn : turn - 1;
      const bool descends = (direction == 1) != backward;
      const int64_t step = descends ? steps - 1 - position : position;
      return Work{direction, step, step + (descends ? -1 : 1), ranks, part, parts};
    };
    const int64_t directions = sizes.directions;
    const int64_t threads = threads_for(double(directions * schedule.rows() * sizes.gates) *
                                        double(sizes.outputs) / 16);
    const int64_t each = std::max<int64_t>(threads / std::gcd(threads, directions), 1);
    if (!plan.splits_hidden) {
      const int64_t slices = std::min(each, sizes.batch);
      parallel_for(directions * slices, [&](int64_t task) {
        const Range ranks = schedule.share(slices, task % slices);
        for (int64_t turn = 0; turn <= steps; ++turn) {
          first(work_at(turn, task / slices, ranks, 0, 1));
          second(work_at(turn, task / slices, ranks, 0, 1));
        }
      });
      return;
    }
    const int64_t parts = std::min(each, panels);
    for (int64_t turn = 0; turn <= steps; ++turn) {
      const auto work = [&](int64_t task) {
        return work_at(turn, task / parts, {0, sizes.batch}, task % parts, parts);
      };
      if (sizes.is_projected) {
        parallel_for(directions * parts, [&](int64_t task) { first(work(task)); });
      }
      parallel_for(directions * parts, [&](int64_t task) {
        if (!sizes.is_projected) {
          first(work(task));
        }
        second(work(task));
      });
    }
  }

  // Visits this share's panels, in reverse on every other step: of weights too large for the
  // cache, the ones used last are then used first.
  template <class Visit>
  static void for_each_panel(const Work& work, const std::vector<Panel>& panels,
                             const Visit& visit) {
    const Range own = split(std::ssize(panels), work.parts, work.part);
    for (int64_t count = 0; count < own.size(); ++count) {
      const int64_t index = work.step % 2 ? own.end - 1 - count : own.begin + count;
      visit(index, panels[index]);
    }
  }

  static Range columns_of(const Work& work, const std::vector<Panel>& panels) {
    const Range own = split(std::ssize(panels), work.parts, work.part);
    return own.size() == 0 ? Range{0, 0}
                           : Range{panels[own.begin].first,
                                   panels[own.end - 1].first + panels[own.end - 1].columns};
  }

  CellStep<T> cell_step(const Work& work, Range ranks, const Panel& panel, Matrix<T> h) const {
    const Saved<T>& own = saved[work.direction];
    const int64_t row = schedule.row(work.step, ranks.begin);
    return {ranks.size(),
            panel.columns,
            sizes.hidden,
            own.gates.from(row, panel.first).data,
            h.from(0, panel.first).data,
            state[1][work.direction].from(ranks.begin, panel.first).data,
            own.previous.from(row, panel.first).data,
            own.extra.from(row, panel.first).data};
  }

  const RecurrentPlan& plan;
  const Frame& frame;
  const Kernels& kernels;
  const Layer& layer;
  const Sizes sizes;
  const Schedule schedule;
  const Scratch<T> state_memory;
  const Scratch<T> x_memory;
  const Matrix<T> packed_x;
  std::vector<Saved<T>> saved;      // By direction.
  std::vector<Matrix<T>> state[2];  // h and c, or their cotangents, by direction.
};

template <class T>
void forward(const RecurrentPlan& plan, const Frame& frame);
template <class T>
void backward(const RecurrentPlan& plan, const Frame& frame);

}  // namespace gpuops::cpu::rnn
