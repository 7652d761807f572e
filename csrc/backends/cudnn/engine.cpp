#include "backends/cudnn/engine.h"

#include "backends/cudnn/operations.h"

namespace gpuops::cudnn {
namespace {

using Notes = std::vector<cudnnBackendNumericalNote_t>;

bool is_exact_enough(const Notes& notes, DType dtype) {
  return std::ranges::all_of(notes, [&](cudnnBackendNumericalNote_t note) {
#if CUDNN_VERSION >= 90100
    if (note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) {
      return true;
    }
#endif
    return note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && may_use_tensor_cores(dtype);
  });
}

bool is_usable(const Descriptor& engine, bool may_compile) {
  const auto is_obstacle = [&](cudnnBackendBehaviorNote_t note) {
    return (note == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION && !may_compile) ||
           note == CUDNN_BEHAVIOR_NOTE_REQUIRES_FILTER_INT8x32_REORDER ||
           note == CUDNN_BEHAVIOR_NOTE_REQUIRES_BIAS_INT8x32_REORDER;
  };
  return std::ranges::none_of(engine.get_notes<cudnnBackendBehaviorNote_t>(
                                  CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE),
                              is_obstacle);
}

std::vector<Descriptor> configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  constexpr int64_t kMost = 96;
  const auto ask = [&] {
    return Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
        .finalize()
        .get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMost);
  };
  return if_supported(ask).value_or(std::vector<Descriptor>{});
}

void execute(Context& context, const Descriptor& plan, const ConvArrays& arrays) {
  const Dims ids{kFirst, kSecond, kResult, kThird};
  void* const pointers[] = {arrays.first, arrays.second, arrays.result, arrays.third};
  const int count = arrays.third ? 4 : 3;
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids.first(count))
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
           std::span<void* const>(pointers, count))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, arrays.workspace)
      .finalize();
  GPUOPS_CALL(cudnnBackendExecute, context.cudnn(), plan.get(), pack.get());
}

std::shared_ptr<const Engine> search(Context& context, const ConvProblem& problem,
                                     EngineWishes wishes) {
  const int64_t most_workspace = std::max<int64_t>(
      context.memory_bytes / 64, 2 * (problem.x.bytes() + problem.w.bytes() + problem.y.bytes()));
  const Descriptor graph = operation_graph(context, problem);
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : configurations(graph, mode)) {
      const Descriptor engine =
          configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      const Notes notes = engine.get_notes<cudnnBackendNumericalNote_t>(
          CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
      const bool uses_tensor_cores =
          std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
      if (!is_exact_enough(notes, problem.x.dtype) || !is_usable(engine, wishes.may_compile) ||
          (wishes.needs_tensor_cores && !uses_tensor_cores)) {
        continue;
      }
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, context.cudnn())
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
      // The ranking is a guess, and an engine that cannot take the problem says so in many ways.
      if (api().cudnnBackendFinalize(plan.get()) != CUDNN_STATUS_SUCCESS) {
        continue;
      }
      const int64_t bytes = plan.get_integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
      if (bytes <= most_workspace && wishes.rank-- == 0) {
        const int64_t number = engine.get_integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
        const auto run = [&context, graph, plan](const ConvArrays& arrays) {
          execute(context, plan, arrays);
        };
        return std::make_shared<const Engine>(
            Engine{{text("cuDNN's engine ", number), bytes, run}, number, uses_tensor_cores});
      }
    }
  }
  return nullptr;
}

}  // namespace

std::shared_ptr<const Engine> find_engine(Device& device, const ConvProblem& problem,
                                          EngineWishes wishes) {
  // An engine that cannot run stands for none, so that the search is not repeated.
  const std::string key =
      text(wishes.rank, ' ', wishes.may_compile, wishes.needs_tensor_cores, problem.key());
  const auto engine = device.engines.get(key, [&] {
    const auto found = if_supported([&] { return search(device.context, problem, wishes); });
    return found && *found ? *found : std::make_shared<const Engine>();
  });
  return engine->run ? engine : nullptr;
}

bool passes_trial(Device& device, const ConvProblem& problem, const Engine& engine,
                  const std::function<bool()>& test) {
  const std::string key = text("engine ", engine.number, ' ', problem.key());
  return *device.trials.get(
      key, [&] { return std::make_shared<const bool>(if_supported(test).value_or(false)); });
}

Tensor try_out(Device& device, const ConvProblem& problem, const ConvKernel& kernel,
               const Tensor& first, const Tensor& second, const Tensor& third) {
  const Tensor result = device.filled({problem.result().dtype, {problem.result().size()}}, 0);
  const auto workspace = device.allocate(kernel.workspace_bytes);
  kernel.run({first.data(), second.data(), third.buffer ? third.data() : nullptr, result.data(),
              workspace->handle});
  return transfer(result, host());
}

void plan_kernel(Planner& planner, const ConvProblem& problem, const ConvKernel& kernel,
                 std::string_view reason) {
  const auto input = [&](size_t index) {
    const int rank = planner.input(index).rank();
    return planner.dense_input(index, rank == 1 ? Dims{0} : problem.order(rank));
  };
  const Operand first = input(0);
  const Operand second = input(1);
  const Operand third = problem.epilogue == Epilogue::None ? Operand() : input(2);
  const Operand result = planner.output(0, problem.order(first.rank()));
  const Operand workspace = planner.workspace(kernel.workspace_bytes);
  planner.add_step(
      text(kernel.description, problem.is_channels_last ? ", channels last (" : " (", reason, ')'),
      [=, run = kernel.run](const Frame& frame) {
        run({frame.at(first), frame.at(second), frame.at(third), frame.at(result),
             frame.at(workspace)});
      });
}

}  // namespace gpuops::cudnn
