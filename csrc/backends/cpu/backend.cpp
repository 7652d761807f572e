// The CPU as a Backend, and the table of the nodes that it runs.
#include <cstring>

#include "backends/cpu/isa.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"
#include "ops/ctc.h"
#include "ops/index.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/rnn.h"
#include "ops/scan.h"
#include "ops/types.h"
#include "passes/fuse.h"
#include "passes/layout.h"
#include "passes/lower.h"

namespace gpuops {
namespace cpu {
namespace {

constexpr const char* kPortable = "portable";

using PlanNode = void (*)(Planner&);

template <class Kind>
bool is(const Node& node) {
  return node.as<Kind>() != nullptr;
}

constexpr std::pair<bool (*)(const Node&), PlanNode> kNodes[] = {
    {is<passes::Fused>, plan_fused},
    {is<ops::Fill>, plan_fill},
    {is<ViewOp>, plan_view},
    {is<ops::Conv>, plan_conv},
    {is<ops::Matmul>, plan_matmul},
    {is<HostOp>, plan_host_op},
    {is<Copy>, plan_copy},
    {is<ops::Concatenate>, plan_concatenate},
    {is<ops::Ctc>, plan_ctc},
    {is<ops::Embed>, plan_embed},
    {is<ops::Gather>, plan_gather},
    {is<ops::Iota>, plan_iota},
    {is<ops::MaxPool>, plan_max_pool},
    {is<ops::MaxPoolGrad>, plan_max_pool},
    {is<ops::QuantizedConv>, plan_quantized_conv},
    {is<ops::RecurrentLayer>, plan_recurrent},
    {is<ops::Scan>, plan_scan},
    {is<ops::Scatter>, plan_scatter},
};

PlanNode planner_for(const Node& node) {
  for (const auto& [matches, plan] : kNodes) {
    if (matches(node)) {
      return plan;
    }
  }
  return nullptr;
}

bool accepts(const Graph& graph, const Node& node) {
  if (node.op->algorithm_kind()) {
    return choose_algorithm(host(), graph, node).algorithm != kPortable;
  }
  if (is<ops::MaxPool>(node)) {
    return is_float(graph.types[node.inputs[0]].dtype);
  }
  return passes::is_fusable(node) || planner_for(node);
}

struct PooledBuffer final : Buffer {
  explicit PooledBuffer(Memory owned) : Buffer(host(), owned.data()), memory(std::move(owned)) {}

  Memory memory;
};

// Scalars and other tiny arrays need no block of their own.
struct InlineBuffer final : Buffer {
  InlineBuffer() : Buffer(host(), bytes) {}

  alignas(16) std::byte bytes[32];
};

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }

  std::string identity() const override {
    return processor_name() + ", " + active_kernels().name +
           ", threads: " + std::to_string(thread_count());
  }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override {
    if (bytes <= int64_t{sizeof InlineBuffer::bytes}) {
      return std::make_shared<InlineBuffer>();
    }
    return std::make_shared<PooledBuffer>(Memory(bytes));
  }

  void upload(const void* source, const Tensor& destination) override {
    std::memcpy(destination.data(), source, destination.bytes());
  }

  void download(const Tensor& source, void* destination) override {
    std::memcpy(destination, source.data(), source.bytes());
  }

  void synchronize() override {}

  std::vector<Algorithm> algorithms(const Graph& graph, const Node& node) const override {
    const Names names = is<ops::Conv>(node)  ? conv_algorithms(graph, node)
                        : is<ops::Ctc>(node) ? Names{"scaled", kPortable}
                                             : recurrent_algorithms(graph, node);
    std::vector<Algorithm> result;
    for (const std::string& algorithm : names) {
      result.push_back({*node.op->algorithm_kind(), algorithm, name()});
    }
    return result;
  }

  std::shared_ptr<const Plan> compile(const Graph& graph,
                                      std::span<const InputLayout> inputs) override {
    const std::vector<Layout> layouts(inputs.begin(), inputs.end());
    return cpu::compile(graph, layouts, passes::result_orders(graph, layouts));
  }
};

}  // namespace

std::shared_ptr<const CpuPlan> compile(const Graph& graph, std::span<const Layout> inputs,
                                       Orders result_orders) {
  const Graph fused = passes::fuse(passes::lower(graph, {"cpu", accepts}));
  return Planner(active_kernels(), fused, inputs, std::move(result_orders))
      .build([](Planner& planner) { planner_for(planner.node())(planner); });
}

Tensor borrow(const Frame& frame, const Operand& operand) {
  return {operand, std::make_shared<Buffer>(host(), frame.at(operand))};
}

}  // namespace cpu

Backend& host() {
  static Backend& backend = *new cpu::CpuBackend;
  return backend;
}

}  // namespace gpuops
