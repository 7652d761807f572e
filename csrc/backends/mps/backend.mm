// The Apple GPU as a Backend.
#include <cstring>

#include "backends/mps/memory.h"
#include "backends/mps/planner.h"
#include "backends/registry.h"

namespace gpuops::mps {
namespace {

class MpsBackend final : public Backend {
 public:
  MpsBackend(id<MTLDevice> device, const Settings& settings)
      : queue_(device),
        memory_(*this, queue_),
        context_{*this, queue_, settings},
        identity_(text(device.name.UTF8String, ", macOS ",
                       NSProcessInfo.processInfo.operatingSystemVersionString.UTF8String)) {}

  std::string name() const override { return "mps"; }
  std::string identity() const override { return identity_; }
  bool supports(DType dtype) const override { return dtype != DType::Float64; }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return memory_.acquire(bytes); }
  void trim() override { memory_.trim(); }

  void upload(const void* source, const Tensor& destination) override {
    memory_.write(source, destination);
  }

  void download(const Tensor& source, void* destination) override {
    std::memcpy(destination, memory_.map(source).data(), source.bytes());
  }

  void synchronize() override { queue_.wait_for_all(); }
  std::optional<Tensor> map(const Tensor& tensor) override { return memory_.map(tensor); }

  std::vector<Algorithm> algorithms(const Graph& graph, const Node& node) const override {
    std::vector<Algorithm> result;
    for (const char* algorithm : algorithm_names(context_.settings, graph, node)) {
      result.push_back({*node.op->algorithm_kind(), algorithm, name()});
    }
    return result;
  }

  std::shared_ptr<const Plan> compile(const Graph& graph,
                                      std::span<const InputLayout> inputs) override {
    queue_.require_own_process();
    return mps::compile(context_, graph, inputs);
  }

 private:
  Queue queue_;
  Memory memory_;
  const Context context_;
  const std::string identity_;
};

Discovery open_default_device() {
  const id<MTLDevice> device = MTLCreateSystemDefaultDevice();
  if (!device) {
    return {{}, "Metal finds no GPU, as in some virtual machines and sandboxes; use 'cpu'"};
  }
  if (!device.hasUnifiedMemory || !MPSSupportsMTLDevice(device)) {
    return {{}, text("the GPU '", device.name.UTF8String, "' is not Apple silicon; use 'cpu'")};
  }
  const Settings settings{take_gradient_from_environment(),
                          [NSProcessInfo.processInfo isOperatingSystemAtLeastVersion:{14, 4, 0}]};
  return {{new MpsBackend(device, settings)}};
}

}  // namespace

Discovery discover() {
  Discovery found;
  with_pool([&] { found = open_default_device(); });
  return found;
}

}  // namespace gpuops::mps
