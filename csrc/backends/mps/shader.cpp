#include "backends/mps/shader.h"

#include <utility>

#include "metal_sources.h"
#include "ops/conv.h"
#include "ops/reduce.h"
#include "passes/fuse.h"

namespace gpuops::mps {
namespace {

const char* embedded(std::string_view name) {
  return std::ranges::find(kMetalSources, name, [](const auto& file) { return file.first; })
      ->second;
}

// Buffers are bound whole, since a view with a negative stride reads before its own start.
std::string entry_point(const kernels::Kernel& kernel) {
  const size_t count = kernel.arrays.size();
  std::string parameters;
  std::string arguments;
  for (size_t index = 0; index < count; ++index) {
    const std::string& element = kernel.arrays[index];
    parameters += text("    device ", only_reads(kernel, index) ? "const " : "", "char* buffer",
                       index, " [[buffer(", index, ")]],\n");
    arguments +=
        text("(device ", element, "*)(buffer", index, " + numbers.offsets[", index, "]), ");
  }
  return text("struct Numbers { Long offsets[", count, "]; ", kernel.sizes, " sizes; };\n",
              "[[max_total_threads_per_threadgroup(", int{kernels::kLanes}, ")]]\n",  //
              "kernel void ", kEntryPoint, "(\n", parameters,                         //
              "    constant Numbers& numbers [[buffer(", count, ")]],\n",
              "    uint index [[thread_position_in_threadgroup]],\n",
              "    uint block [[threadgroup_position_in_grid]]) {\n",
              "  threadgroup Long scratch[kScratchBytes / sizeof(Long)];\n",
              "  const Lane lane = {int(index), Long(block), (threadgroup char*)scratch};\n",  //
              "  ", kernel.function, "(lane, ", arguments, "numbers.sizes);\n}\n");
}

// Appends one group for each node of a fused one.
void add_separately(const Node& group, Graph& graph) {
  const Graph& body = group.as<passes::Fused>()->body;
  ValueIds outer(body.types.size());
  for (size_t index = 0; index < body.inputs.size(); ++index) {
    outer[body.inputs[index]] = group.inputs[index];
  }
  for (const Node& node : body.nodes) {
    const ValueId output = node.outputs[0];
    const TensorType& type = body.types[output];
    const auto found = std::ranges::find(body.outputs, output);
    outer[output] = found == body.outputs.end() ? graph.add_value(type)
                                                : group.outputs[found - body.outputs.begin()];
    ValueIds inputs;
    for (ValueId input : node.inputs) {
      inputs.push_back(outer[input]);
    }
    const Dims& shape = node.as<ops::Reduce>() ? body.types[node.inputs[0]].shape : type.shape;
    const Graph alone = Graph::of_one(node.op, body.types_of(node.inputs), {type});
    graph.nodes.push_back({std::make_shared<passes::Fused>(alone, shape), inputs, {outer[output]}});
  }
}

}  // namespace

std::string metal_source(const kernels::Kernel& kernel) {
  return embedded("dialect") + kernel.source() + entry_point(kernel);
}

void plan_direct_conv(kernels::Planner& planner) {
  const ops::Conv& op = *planner.node().as<ops::Conv>();
  const Dims order = channels_last(op.x_shape.size());
  const steps::Operand x = planner.dense_input(0, order);
  const steps::Operand w = planner.dense_input(1, order);
  const steps::Operand bias = planner.row_major_input(2);
  const steps::Operand y = planner.output(0, order);
  planner.add_kernel("direct, since MPSGraph is wrong at this size",
                     {"", embedded("conv"), "direct_conv", {}, "WindowSizes"}, {x, w, bias, y}, 1,
                     kernels::sizes_of(op.window, x, y, op.groups), y.size());
}

Graph fuse_for_shaders(const Graph& graph) {
  Graph fused = passes::fuse(graph);
  for (Node& node : std::exchange(fused.nodes, {})) {
    if (node.as<passes::Fused>() && node.inputs.size() + node.outputs.size() > kMostArrays) {
      add_separately(node, fused);
    } else {
      fused.nodes.push_back(std::move(node));
    }
  }
  return fused;
}

}  // namespace gpuops::mps
