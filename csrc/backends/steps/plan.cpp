#include "backends/steps/plan.h"

#include "core/donation.h"

namespace gpuops::steps {

Tensors StepPlan::run(std::span<const Tensor> inputs) const {
  constexpr size_t kFewStorages = 32;
  Place few[kFewStorages];
  std::vector<Place> many(storages.size() > kFewStorages ? storages.size() : 0);
  Place* places = many.empty() ? few : many.data();

  const std::shared_ptr<Buffer> arena = arena_bytes > 0 ? device.allocate(arena_bytes) : nullptr;
  Tensors outputs = place_inputs_and_results(inputs, places);
  place_constants_and_temporaries({arena ? arena->handle : nullptr, 0}, places);
  run_steps({places, inputs});
  return outputs;
}

Tensors StepPlan::place_inputs_and_results(std::span<const Tensor> inputs, Place* places) const {
  std::ranges::transform(inputs, places, Place::of);
  Tensors outputs;
  outputs.reserve(results.size());
  for (const Operand& result : results) {
    const Storage& storage = storages[result.storage];
    if (storage.kind == Storage::Kind::Input) {
      const Tensor& input = inputs[result.storage];
      outputs.push_back({result, input.buffer, input.offset + result.offset});
      continue;
    }
    if (storage.donor >= 0) {
      outputs.push_back({result, inputs[storage.donor].buffer, inputs[storage.donor].offset});
    } else {
      outputs.push_back({result, device.allocate(storage.bytes)});
      outputs.back().buffer->format = storage.format;
    }
    places[result.storage] = Place::of(outputs.back());
  }
  return outputs;
}

void StepPlan::place_constants_and_temporaries(Place arena, Place* places) const {
  for (size_t index = 0; index < storages.size(); ++index) {
    const Storage& storage = storages[index];
    if (storage.kind == Storage::Kind::Constant) {
      places[index] = {constants->handle, storage.offset};
    } else if (storage.kind == Storage::Kind::Temporary) {
      places[index] = (storage.lender < 0 ? arena : places[storage.lender]) + storage.offset;
    }
  }
}

void StepPlan::run_steps(const Frame& frame) const {
  const size_t harmless = std::min(first_overwrite, steps.size());
  for (const Step& step : std::span(steps).first(harmless)) {
    step.run(frame);
  }
  if (harmless < steps.size()) {
    const Overwriting overwriting;
    for (const Step& step : std::span(steps).subspan(harmless)) {
      step.run(frame);
    }
  }
}

std::vector<std::string> StepPlan::explain() const {
  std::vector<std::string> lines;
  for (const Step& step : steps) {
    lines.push_back(step.description);
  }
  return lines;
}

}  // namespace gpuops::steps
