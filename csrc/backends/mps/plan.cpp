#include "backends/mps/plan.h"

namespace gpuops::mps {
namespace {

class SeparateBuffers final : public Plan {
 public:
  explicit SeparateBuffers(std::shared_ptr<const steps::StepPlan> plan)
      : plan_(std::move(plan)), lives_(plan_->steps.size() + 1) {
    for (size_t index = 0; index < plan_->storages.size(); ++index) {
      const steps::Storage& storage = plan_->storages[index];
      if (storage.kind == steps::Storage::Kind::Temporary) {
        lives_[storage.first_step].beginning.push_back(index);
        lives_[storage.last_step].ending.push_back(index);
      }
    }
  }

  Tensors run(std::span<const Tensor> inputs) const override {
    std::vector<steps::Place> places(plan_->storages.size());
    std::vector<std::shared_ptr<Buffer>> buffers(places.size());
    plan_->place_constants_and_temporaries({}, places.data());
    Tensors outputs = plan_->place_inputs_and_results(inputs, places.data());
    for (size_t step = 0; step < plan_->steps.size(); ++step) {
      for (size_t storage : lives_[step].beginning) {
        buffers[storage] = plan_->device.allocate(plan_->storages[storage].bytes);
        places[storage] = {buffers[storage]->handle, 0};
      }
      plan_->steps[step].run({places.data(), inputs});
      for (size_t storage : lives_[step].ending) {
        buffers[storage] = nullptr;
      }
    }
    return outputs;
  }

  std::vector<std::string> explain() const override { return plan_->explain(); }
  int64_t workspace_bytes() const override { return plan_->workspace_bytes(); }

 private:
  struct Lives {
    std::vector<size_t> beginning;
    std::vector<size_t> ending;
  };

  const std::shared_ptr<const steps::StepPlan> plan_;
  std::vector<Lives> lives_;  // Of the temporaries, by step.
};

}  // namespace

std::shared_ptr<const Plan> with_separate_buffers(std::shared_ptr<const steps::StepPlan> plan) {
  return std::make_shared<SeparateBuffers>(std::move(plan));
}

}  // namespace gpuops::mps
