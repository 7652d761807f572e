// Plans cuDNN's recurrent calls. A node has the inputs and results of ops::Recurrent or of
// ops::RecurrentGrad, except that ragged lengths are those that a Layer takes.
#pragma once

#include "backends/cudnn/layer.h"
#include "backends/cudnn/planner.h"

namespace gpuops::cudnn {

struct LayerCall {
  std::shared_ptr<const ops::RecurrentLayer> op;
  std::shared_ptr<const Layer> layer;
  Choice choice;
};

void plan_forward(Planner& planner, const LayerCall& call);
void plan_backward(Planner& planner, const LayerCall& call);

}  // namespace gpuops::cudnn
