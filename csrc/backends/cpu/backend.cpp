// The CPU as a Backend.
#include <cstring>

#include "backends/cpu/isa.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/nodes.h"
#include "backends/cpu/threads.h"
#include "ops/conv.h"
#include "ops/ctc.h"

namespace gpuops {
namespace cpu {
namespace {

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
  void trim() override { memory_pool().trim(); }

  std::vector<Algorithm> algorithms(const Graph& graph, const Node& node) const override {
    const Names names = node.as<ops::Conv>()  ? conv_algorithms(graph, node)
                        : node.as<ops::Ctc>() ? Names{"scaled", kPortable}
                                              : recurrent_algorithms(graph, node);
    std::vector<Algorithm> result;
    for (const std::string& algorithm : names) {
      result.push_back({*node.op->algorithm_kind(), algorithm, name()});
    }
    return result;
  }

  std::shared_ptr<const Plan> compile(const Graph& graph,
                                      std::span<const InputLayout> inputs) override {
    return Planner::compile(graph, inputs, passes::result_orders(graph, inputs));
  }
};

}  // namespace

}  // namespace cpu

Backend& host() {
  static Backend& backend = *new cpu::CpuBackend;
  return backend;
}

}  // namespace gpuops
