// An adapter as a Backend, and the search for adapters.
#include "backends/directml/buffer.h"
#include "backends/directml/graph/nodes.h"
#include "backends/directml/graph/translate.h"
#include "backends/directml/plan.h"
#include "backends/registry.h"

namespace gpuops::directml {
namespace {

constexpr const char* kNative = "directml";

bool has_native_algorithm(const Node& node) {
  if (const auto* conv = node.as<ops::Conv>()) {
    return is_native(*conv);
  }
  const auto* layer = node.as<ops::RecurrentLayer>();
  return layer && is_native(*layer);
}

// DirectML's recurrent operators keep nothing for a gradient. So wherever one of them may have
// run, the gradient starts with the portable forward pass.
std::optional<Arrays> rewrite(const Graph&, const Node& node, const Arrays& inputs) {
  const auto* gradient = node.as<ops::RecurrentGrad>();
  if (!gradient) {
    return std::nullopt;
  }
  Arrays completed = inputs;
  if (is_native(*gradient)) {
    ops::Recurrent forward;
    static_cast<ops::RecurrentLayer&>(forward) = *gradient;
    completed[gradient->input_count()] = forward.lower(inputs)->back();
  }
  return gradient->lower(completed);
}

class DirectMlBackend final : public Backend {
 public:
  DirectMlBackend(std::string name, const Library& library, const Adapter& adapter)
      : device_(library, adapter),
        queue_(device_),
        target_{.device = std::move(name),
                .accepts = [this](const Graph& graph,
                                  const Node& node) { return accepts(graph, node); },
                .computes_on_halves = true,
                .rewrite = rewrite} {
    for (int index = 0; index < kDTypeCount; ++index) {
      const DML_TENSOR_DATA_TYPE type = data_type(static_cast<DType>(index));
      has_type_[index] = type != DML_TENSOR_DATA_TYPE_UNKNOWN && device_.supports(type);
    }
  }

  std::string name() const override { return target_.device; }
  std::string identity() const override { return device_.description(); }
  bool supports(DType dtype) const override { return has_type_[static_cast<int>(dtype)]; }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override {
    return std::make_shared<DeviceBuffer>(*this, queue_.allocate(bytes));
  }

  void upload(const void* source, const Tensor& destination) override {
    queue_.upload(source, range_in(destination));
  }

  void download(const Tensor& source, void* destination) override {
    queue_.download(range_in(source), destination);
  }

  void synchronize() override { queue_.synchronize(); }
  void trim() override { queue_.trim(); }

  std::vector<Algorithm> algorithms(const Graph&, const Node& node) const override {
    const AlgorithmKind kind = *node.op->algorithm_kind();
    const bool is_deterministic = !device_.allows_metacommands();
    std::vector<Algorithm> offered;
    if (has_native_algorithm(node)) {
      offered.push_back({kind, kNative, name(), is_deterministic});
    }
    if (kind != AlgorithmKind::ConvForward) {
      offered.push_back({kind, kPortable, name(), is_deterministic});
    }
    return offered;
  }

  std::shared_ptr<const Plan> compile(const Graph& graph, steps::InputLayouts inputs) override {
    return steps::compile_in_stages(
        *this, graph, inputs, target_,
        [this](const Graph& stage, steps::InputLayouts layouts, const passes::Orders& orders) {
          return plan_graph({*this, queue_, target_}, stage, {layouts.begin(), layouts.end()},
                            orders);
        });
  }

 private:
  bool accepts(const Graph& graph, const Node& node) const {
    for (const ValueIds& values : {node.inputs, node.outputs}) {
      for (const TensorType& type : graph.types_of(values)) {
        if (!supports(type.dtype)) {
          fail(ErrorKind::Unsupported, name(), " has no ", type.dtype);
        }
      }
    }
    const bool is_portable =
        node.op->algorithm_kind() && choose_algorithm(*this, graph, node).algorithm == kPortable;
    if (node.as<ops::RecurrentGrad>()) {
      return !is_half(graph.types[node.inputs[0]].dtype);
    }
    return !is_portable && (node.as<ops::Scan>() || is_translatable(graph, node, device_.level()));
  }

  const Device device_;
  Queue queue_;
  const passes::Target target_;
  bool has_type_[kDTypeCount] = {};
};

}  // namespace

Discovery discover() {
  const Library library = Library::load();
  Discovery found;
  std::string problems;
  for (const Adapter& adapter : list_adapters(library)) {
    std::vector<Backend*>& list = adapter.is_hardware ? found.devices : found.on_request;
    if (!adapter.is_hardware && !list.empty()) {
      continue;
    }
    try {
      list.push_back(new DirectMlBackend(
          adapter.is_hardware ? text("dml:", list.size()) : "dml:warp", library, adapter));
    } catch (const Error& error) {
      problems += text(problems.empty() ? "" : "; ", adapter.description, ": ", error.what());
    }
  }
  if (found.devices.empty()) {
    found.reason = problems.empty() ? "no GPU supports Direct3D 12" : problems;
    found.reason += found.on_request.empty() ? "" : "; 'dml:warp' runs in software, slowly";
  }
  return found;
}

}  // namespace gpuops::directml
