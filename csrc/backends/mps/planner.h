// Turns a graph into executables and shaders.
#pragma once

#include "backends/mps/encoding.h"
#include "backends/mps/routing.h"

namespace gpuops::mps {

struct Context {
  Backend& device;
  Queue& queue;
  Settings settings;
};

// The default comes first.
std::vector<const char*> algorithm_names(const Settings& settings, const Graph& graph,
                                         const Node& node);

std::shared_ptr<const Plan> compile(const Context& context, const Graph& graph,
                                    steps::InputLayouts inputs);

}  // namespace gpuops::mps
