#include "core/trace.h"

#include <atomic>
#include <utility>

#include "core/dispatch.h"

namespace gpuops {
namespace {

std::atomic<int64_t> last_trace_id{0};
thread_local Trace* current_trace = nullptr;
thread_local std::vector<Tape*> recording_tapes;

// Links a watched stand-in to its original on the tapes further out. It never runs.
struct Alias final : Op {
  std::string_view name() const override { return "alias"; }
  std::optional<Arrays> gradient(const Backward& use) const override { return use.cotangents; }
};

// A function may reuse a NumPy array of its own before the gradient is taken.
Array as_it_is_now(const Array& array) {
  const bool may_change =
      !array.is_traced() && array.tensor().buffer->is_borrowed && !array.tensor().is_read_only();
  return may_change && !Tape::any_tracks(array) ? Array(copy_of(array.tensor())) : array;
}

}  // namespace

Trace::Trace()
    : id_(++last_trace_id),
      outer_(std::exchange(current_trace, this)),
      outer_tapes_(std::exchange(recording_tapes, {})) {}

Trace::~Trace() {
  current_trace = outer_;
  recording_tapes = std::move(outer_tapes_);
}

Trace* Trace::current() {
  return current_trace;
}

Array Trace::add_input(const TensorType& type) {
  result_.graph.inputs.push_back(result_.graph.add_value(type));
  return Array::traced(type, id_, result_.graph.inputs.back());
}

Arrays Trace::add_node(OpPointer op, const Arrays& inputs, std::span<const TensorType> results,
                       std::string_view algorithm) {
  Node node{std::move(op), {}, {}, std::string(algorithm)};
  for (const Array& input : inputs) {
    node.inputs.push_back(value_of(input));
  }
  Arrays outputs;
  for (const TensorType& type : results) {
    node.outputs.push_back(result_.graph.add_value(type));
    outputs.push_back(Array::traced(type, id_, node.outputs.back()));
  }
  result_.graph.nodes.push_back(std::move(node));
  return outputs;
}

Trace::Result Trace::finish(const Arrays& outputs) {
  for (const Array& output : outputs) {
    result_.graph.outputs.push_back(value_of(output));
  }
  for (const Array& capture : result_.captures) {
    result_.graph.inputs.push_back(value_of(capture));
  }
  return std::move(result_);
}

ValueId Trace::value_of(const Array& array) {
  if (array.trace() == id_) {
    return array.value();
  }
  const auto [entry, is_new] = captured_.try_emplace(array.identity());
  if (is_new) {
    entry->second = result_.graph.add_value(array.type());
    result_.captures.push_back(array);
  }
  return entry->second;
}

Tape::Recording::Recording(Tape& tape) {
  tape.thread_ = thread_;
  recording_tapes.push_back(&tape);
}

Tape::Recording::~Recording() {
  recording_tapes.pop_back();
}

std::weak_ptr<const std::thread::id> Tape::recording_thread() {
  return recording_tapes.front()->thread_;
}

bool Tape::any_recording() {
  return !recording_tapes.empty();
}

bool Tape::any_tracks(const Array& array) {
  return std::ranges::any_of(recording_tapes, [&](Tape* tape) { return tape->tracks(array); });
}

void Tape::record_on_all(const OpPointer& op, const Arrays& inputs, const Arrays& outputs) {
  for (Tape* tape : recording_tapes) {
    if (std::ranges::none_of(inputs, [&](const Array& input) { return tape->tracks(input); })) {
      continue;
    }
    tape->records_.push_back({op, inputs, outputs});
    std::ranges::transform(inputs, tape->records_.back().inputs.begin(), as_it_is_now);
    for (const Array& output : outputs) {
      if (is_float(output.dtype())) {
        tape->tracked_.insert(output.identity());
      }
    }
  }
}

Array Tape::watch(const Array& array) {
  watched_.push_back(array.detached());
  record_on_all(std::make_shared<Alias>(), {array}, {watched_.back()});
  tracked_.insert(watched_.back().identity());
  return watched_.back();
}

}  // namespace gpuops
