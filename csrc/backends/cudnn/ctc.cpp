// cuDNN's CTC loss, for those who ask for it. The default is the shared kernel, which has none of
// its limits.
#include "ops/ctc.h"

#include <limits>

#include "backends/cudnn/descriptors.h"
#include "backends/cudnn/nodes.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace gpuops::cudnn {
namespace {

using namespace ops;

constexpr int64_t kMostLabels = 255;

// (labels, input lengths, target lengths) -> the same as cuDNN wants them, in int32 with the labels
// concatenated, and whether each sample has an alignment.
//
// cuDNN is trusted only with targets that have a label and an alignment. In the place of any other
// it gets one label for one frame.
struct PackLabels final : HostOp {
  std::string_view name() const override { return "pack_labels"; }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override {
    const int64_t width = inputs[0].shape[1];
    int32_t* packed = outputs[0].data<int32_t>();
    std::fill_n(packed, outputs[0].size(), 1);
    for (int64_t sample = 0; sample < inputs[1].size(); ++sample) {
      const int64_t* labels = inputs[0].data<int64_t>() + sample * width;
      const int64_t frames = inputs[1].data<int64_t>()[sample];
      const int64_t count = inputs[2].data<int64_t>()[sample];
      int64_t needed = count;
      for (int64_t index = 1; index < std::min(count, width); ++index) {
        needed += labels[index] == labels[index - 1];
      }
      const bool is_trusted = count > 0 && needed <= frames;
      std::transform(labels, labels + (is_trusted ? count : 0), packed, as_int);
      outputs[1].data<int32_t>()[sample] = is_trusted ? as_int(frames) : 1;
      packed += outputs[2].data<int32_t>()[sample] = is_trusted ? as_int(count) : 1;
      outputs[3].data<uint8_t>()[sample] = needed <= frames;
    }
  }
};

// Fails if cuDNN does not support the sizes.
struct Loss {
  Loss(Context& context, const TensorType& logits, int64_t width, cudnnAlgorithm algorithm)
      : loss(create(api().cudnnCreateCTCLossDescriptor, api().cudnnDestroyCTCLossDescriptor)),
        tensor(tensor_descriptor(Layout::row_major({DType::Float32, logits.shape}))) {
#if CUDNN_MAJOR >= 9
    GPUOPS_CALL(cudnnSetCTCLossDescriptor_v9, loss.get(), CUDNN_DATA_FLOAT,
                CUDNN_LOSS_NORMALIZATION_SOFTMAX, CUDNN_CTC_ZERO_OOB_GRADIENTS, as_int(width));
#else
    GPUOPS_CALL(cudnnSetCTCLossDescriptor_v8, loss.get(), CUDNN_DATA_FLOAT,
                CUDNN_LOSS_NORMALIZATION_SOFTMAX, CUDNN_NOT_PROPAGATE_NAN, as_int(width));
#endif
    GPUOPS_CALL(cudnnGetCTCLossWorkspaceSize_v8, context.cudnn(), algorithm.algo.CTCLossAlgo,
                loss.get(), tensor.get(), tensor.get(), &workspace_bytes);
  }

  Owned<cudnnCTCLossDescriptor_t> loss;
  Owned<cudnnTensorDescriptor_t> tensor;  // Of the logits, and of their gradient.
  size_t workspace_bytes = 0;
};

// Of (logits, and the first three results of PackLabels).
void plan_call(Planner& planner, cudnnAlgorithm algorithm, int64_t width, const Choice& choice) {
  Context& context = planner.gpu().context;
  const Operand logits = planner.row_major_input(0);
  const Operand labels = planner.row_major_input(1);
  const Operand input_lengths = planner.row_major_input(2);
  const Operand target_lengths = planner.row_major_input(3);
  const Operand losses = planner.row_major_output(0);
  const Operand gradient = planner.row_major_output(1);
  const Loss call(context, logits, width, algorithm);
  const Operand workspace = planner.workspace(static_cast<int64_t>(call.workspace_bytes));
  const auto run = [=, &context](const Frame& frame) {
    GPUOPS_CALL(cudnnCTCLoss_v8, context.cudnn(), algorithm.algo.CTCLossAlgo, call.loss.get(),
                call.tensor.get(), frame.at(logits), frame.at<int>(labels),
                frame.at<int>(target_lengths), frame.at<int>(input_lengths), frame.at(losses),
                call.tensor.get(), frame.at(gradient), call.workspace_bytes, frame.at(workspace));
  };
  planner.add_step(text("cuDNN's ", choice.algorithm, " (", choice.reason, ')'), run)
      .is_recordable = false;
}

}  // namespace

Algorithms ctc_algorithms(Device& device, const Graph& graph, const Node& node, Listing listing) {
  constexpr AlgorithmKind kKind = AlgorithmKind::CtcLoss;
  const TensorType& logits = graph.types[node.inputs[Ctc::Logits]];
  const int64_t width = graph.types[node.inputs[Ctc::Labels]].shape[1];
  Algorithms algorithms{own_algorithm(kKind, "lattice"), own_algorithm(kKind, kPortable)};
  if (listing == Listing::Default || node.as<Ctc>()->blank != 0 || logits.dtype == DType::Float64 ||
      logits.shape[2] == 1 || logits.size() > INT32_MAX || width > kMostLabels) {
    return algorithms;
  }
  for (const auto each :
       {CUDNN_CTC_LOSS_ALGO_DETERMINISTIC, CUDNN_CTC_LOSS_ALGO_NON_DETERMINISTIC}) {
    const cudnnAlgorithm algorithm{{.CTCLossAlgo = each}};
    if (if_supported([&] { return Loss(device.context, logits, width, algorithm); })) {
      algorithms.push_back(describe(kKind, algorithm));
    }
  }
  return algorithms;
}

std::optional<Arrays> rewrite_ctc(Device& device, const Graph& graph, const Node& node,
                                  const Arrays& inputs) {
  const Choice choice = choose_algorithm(device, graph, node);
  const auto algorithm = find_algorithm(AlgorithmKind::CtcLoss, choice.algorithm);
  if (!algorithm) {
    return std::nullopt;
  }
  const Dims& shape = inputs[Ctc::Logits].shape();
  const int64_t batch = shape[1];
  const int64_t width = inputs[Ctc::Labels].shape(1);
  const TensorType lengths{DType::Int32, {batch}};
  const Arrays packed = apply_op(std::make_shared<PackLabels>(), {inputs.begin() + 1, inputs.end()},
                                 std::array{TensorType{DType::Int32, {batch * width}}, lengths,
                                            lengths, TensorType{DType::Bool, {batch}}});

  const auto by_sample = [&](const Array& values) { return reshape(values, {batch, 1}); };
  const Array is_active = iota({shape[0], 1, 1}) < by_sample(inputs[Ctc::InputLengths]);
  const Array logits = pick(is_active, inputs[Ctc::Logits], 0);
  const Arrays computed =
      apply_op(std::make_shared<LibraryCall>(
                   node.op->name(),
                   [=](Planner& planner) { plan_call(planner, *algorithm, width, choice); }),
               {logits, packed[0], packed[1], packed[2]},
               std::array{graph.types[node.outputs[0]], logits.type()});

  // An empty target has one alignment, which is all blanks.
  const Array is_empty = equal(inputs[Ctc::TargetLengths], 0);
  const Array log_p = log_softmax(logits, 2);
  const Array of_blanks = 0 - sum(pick(is_active, slice(log_p, 2, 0, 1), 0), Dims{0, 2}, false);
  Arrays results{pick(packed[3], pick(is_empty, of_blanks, computed[0]),
                      std::numeric_limits<double>::infinity())};
  if (node.as<Ctc>()->with_gradient) {
    const Array towards_blanks = exp(log_p) - equal(iota({shape[2]}), 0);
    results.push_back(pick(both(is_active, by_sample(packed[3])),
                           pick(by_sample(is_empty), towards_blanks, computed[1]), 0));
  }
  return results;
}

}  // namespace gpuops::cudnn
