// Runs a loop's body, which is planned once and allocates nothing.
#include "ops/scan.h"

#include "backends/steps/nodes.h"

namespace gpuops::steps {
namespace {

// Where one of the body's inputs or results lies in each turn.
struct Moving {
  Operand first;  // In the first turn, if it is a carry; else at row 0.
  int64_t row_bytes = 0;
};

struct Loop {
  void operator()(const Frame& frame) const {
    std::vector<Place> places(body->storages.size());
    body->place_constants_and_temporaries(arena ? frame.place(arena) : Place{}, places.data());
    for (int64_t turn = 0; turn < turns; ++turn) {
      const int64_t row = reverse ? turns - 1 - turn : turn;
      for (size_t index = 0; index < inputs.size(); ++index) {
        const bool is_carried = index < spares.size() && turn > 0;
        places[index] = is_carried
                            ? places[body->results[index].storage]
                            : frame.place(inputs[index].first) + row * inputs[index].row_bytes;
      }
      // Each carry goes back and forth between two arrays, and ends in the node's output.
      for (size_t index = 0; index < results.size(); ++index) {
        const bool is_spare = index < spares.size() && (turns - turn) % 2 == 0;
        places[body->results[index].storage] =
            frame.place(is_spare ? spares[index] : results[index].first) +
            row * results[index].row_bytes;
      }
      body->run_steps({places.data(), {}});
    }
  }

  bool reverse;
  int64_t turns;
  std::vector<Moving> inputs;
  std::vector<Moving> results;
  std::vector<Operand> spares;  // One for each carry.
  std::shared_ptr<const StepPlan> body;
  Operand arena;
};

Moving rows_of(const Operand& sequence) {
  return {sequence.viewed({{{sequence.dtype, sequence.shape.from(1)}, sequence.strides.from(1)}}),
          sequence.strides[0] * size_of(sequence.dtype)};
}

// Row-major, with a gap after each row where the next would otherwise not be aligned.
Operand stacked_output(Planner& planner, size_t index) {
  const TensorType& type = planner.output_type(index);
  const int64_t row_bytes = round_up(type.bytes() / type.shape[0], planner.alignment());
  Operand output = planner.output(index, Dims::range(type.rank()), type.shape[0] * row_bytes);
  output.strides[0] = row_bytes / size_of(type.dtype);
  planner.set_output(index, output);
  return output;
}

}  // namespace

void plan_scan(Planner& planner) {
  const ops::Scan& op = *planner.node().as<ops::Scan>();
  Loop loop{op.reverse, planner.input(op.carries).shape[0]};
  std::vector<InputLayout> layouts;
  for (size_t index = 0; index < op.body.inputs.size(); ++index) {
    const Operand input =
        index < op.carries ? planner.row_major_input(index) : planner.input(index);
    const bool is_sequence = index >= op.carries && index < op.carries + op.sequences;
    const Moving& moving = loop.inputs.emplace_back(is_sequence ? rows_of(input) : Moving{input});
    // The lowest bit of either is the most that holds in every turn.
    const int64_t misalignment =
        planner.misalignment(input) | (std::abs(moving.row_bytes) % planner.alignment());
    layouts.push_back({moving.first, false, misalignment});
  }
  Orders orders;
  for (size_t index = 0; index < op.body.outputs.size(); ++index) {
    orders.push_back(Dims::range(op.body.types[op.body.outputs[index]].rank()));
    if (index < op.carries) {
      loop.results.push_back({planner.row_major_output(index)});
      loop.spares.push_back(planner.temporary(planner.output_type(index), *orders.back()));
    } else {
      loop.results.push_back(rows_of(stacked_output(planner, index)));
    }
  }
  loop.body = planner.plan_body(op.body, layouts, orders);
  loop.arena = planner.workspace(loop.body->arena_bytes);
  planner
      .add_step(text(loop.turns, " turns of ", loop.body->steps.size(), " kernels"), loop,
                loop.body->scratch_bytes)
      .launches = loop.turns * std::ssize(loop.body->steps);
}

}  // namespace gpuops::steps
