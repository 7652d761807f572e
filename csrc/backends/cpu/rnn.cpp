// Chooses how threads share a recurrent layer, and plans it.
#include "backends/cpu/nodes.h"
#include "backends/cpu/rnn/pass.h"

namespace gpuops::cpu {
namespace {

using rnn::Layer;

// Each thread takes a direction or some samples through all steps, and never waits for another.
constexpr const char* kSplitBatch = "split_batch";
// Each thread takes some hidden units, so its weights stay in its cache, and all meet every step.
constexpr const char* kSplitHidden = "split_hidden";

template <class T>
int64_t reserve_bytes(const rnn::Sizes& sizes) {
  rnn::Carver<T> measure;
  rnn::Saved<T>(measure, sizes, sizes.steps * sizes.batch);
  return measure.used * sizes.directions * int64_t{sizeof(T)};
}

template <class T>
void plan_as(Planner& planner) {
  const Node& node = planner.node();
  const auto layer = std::static_pointer_cast<const Layer>(node.op);
  const bool is_forward = node.as<ops::Recurrent>();
  const Choice choice = choose_algorithm(host(), planner.graph(), node);
  rnn::RecurrentPlan plan{planner.kernels(),
                          layer,
                          {*layer, planner.graph().types_of(node.inputs)},
                          choice.algorithm == kSplitHidden};
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const bool needs_dense_rows =
        index == Layer::kX || index == layer->input_count() + 1 || planner.input(index).rank() == 1;
    plan.inputs.push_back(needs_dense_rows ? planner.input_with_dense_rows(index)
                                           : planner.input(index));
  }
  const Operand& x = plan.inputs[Layer::kX];
  plan.outputs.push_back(
      planner.output(0, x.strides[0] >= x.strides[1] ? Dims{0, 1, 2} : Dims{1, 0, 2}));
  for (size_t index = 1; index < node.outputs.size(); ++index) {
    const bool is_reserve = is_forward && index + 1 == node.outputs.size();
    plan.outputs.push_back(is_reserve
                               ? planner.output(index, Dims::range(4), reserve_bytes<T>(plan.sizes))
                               : planner.row_major_output(index));
  }
  const rnn::Sizes& sizes = plan.sizes;
  const int64_t packed = sizes.directions * sizes.gates * sizes.outputs + x.size();
  const int64_t cotangents =
      is_forward ? 0 : sizes.directions * sizes.steps * sizes.batch * sizes.gates;
  planner.add_step(
      text(choice.algorithm, " (", choice.reason, ")"),
      [plan, run = is_forward ? rnn::forward<T> : rnn::backward<T>](const Frame& frame) {
        run(plan, frame);
      },
      (packed + cotangents) * int64_t{sizeof(T)});
}

}  // namespace

Names recurrent_algorithms(const Graph& graph, const Node& node) {
  const rnn::Sizes sizes(*node.as<Layer>(), graph.types_of(node.inputs));
  const int64_t weight_bytes =
      sizes.gates * sizes.outputs * size_of(compute_type(graph.types[node.inputs[0]].dtype));
  const int64_t threads_per_direction = ceil_div(thread_count(), sizes.directions);
  // Meeting at every step costs about a microsecond. It pays when the weights overflow one core's
  // cache, or when there are too few samples to share out and a step is long enough.
  const bool overflows = weight_bytes > (640 << 10);
  const bool is_narrow = sizes.batch < 2 * threads_per_direction && weight_bytes > (320 << 10);
  if (threads_per_direction > 1 && (overflows || is_narrow)) {
    return {kSplitHidden, kSplitBatch};
  }
  return {kSplitBatch, kSplitHidden};
}

void plan_recurrent(Planner& planner) {
  with_float_type(planner.output_type(0).dtype, [&]<class T>(T) { plan_as<T>(planner); });
}

}  // namespace gpuops::cpu
