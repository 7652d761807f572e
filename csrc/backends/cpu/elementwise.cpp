// Plans fused groups of elementwise ops and reductions.
#include "backends/cpu/loop.h"
#include "backends/cpu/nodes.h"
#include "ops/reduce.h"
#include "ops/types.h"
#include "passes/fuse.h"

namespace gpuops::cpu {
namespace {

// Computes the body's outputs into `outputs`, which are dense.
void add_loop(Planner& planner, const Graph& body, const Dims& shape,
              const std::vector<Operand>& inputs, const std::vector<Operand>& outputs,
              const Dims& order) {
  const TileProgram program(planner.kernels(), body);
  std::vector<Operand> arrays = inputs;
  std::vector<Operand> wide_outputs;  // A reduction of small integers is narrowed afterwards.
  for (size_t index = 0; index < outputs.size(); ++index) {
    const DType dtype = program.slots[program.outputs[index].slot];
    const Operand& output = outputs[index];
    wide_outputs.push_back(dtype == output.dtype ? output
                                                 : planner.temporary({dtype, output.shape}, order));
    arrays.push_back(wide_outputs.back().broadcast(shape));
  }

  const auto loop = std::make_shared<Loop>(planner.kernels(), program, arrays, order);
  std::vector<Operand> partials(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (program.outputs[index].reduction && loop->chunks() > 1) {
      const Operand& output = wide_outputs[index];
      partials[index] = planner.temporary({output.dtype, {loop->chunks(), output.size()}}, {0, 1});
      loop->redirect(index, partials[index]);
    }
  }
  for (size_t output = 0; output < outputs.size(); ++output) {
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (loop->can_overwrite(input, output)) {
        planner.allow_in_place(outputs[output], inputs[input]);
      }
    }
  }
  const bool has_phrase = std::ranges::any_of(
      program.instructions, [](const auto& instruction) { return instruction.phrase >= 0; });
  planner.add_step(
      text(names_of(body), " in one pass over ", shape, has_phrase ? ", by a loop of its own" : ""),
      [loop](const Frame& frame) { loop->run(frame); });

  for (size_t index = 0; index < outputs.size(); ++index) {
    const Operand& wide = wide_outputs[index];
    if (const Operand& rows = partials[index]) {
      const Operand flat = wide.viewed({Layout::row_major({wide.dtype, {1, wide.size()}})});
      add_loop(planner,
               Graph::of_one(std::make_shared<ops::Reduce>(*program.outputs[index].reduction),
                             {rows}, {flat}),
               rows.shape, {rows}, {flat}, {0, 1});
    }
    if (wide.dtype != outputs[index].dtype) {
      add_loop(planner, Graph::of_one(std::make_shared<ops::Cast>(), {wide}, {outputs[index]}),
               wide.shape, {wide}, {outputs[index]}, order);
    }
  }
}

}  // namespace

std::string names_of(const Graph& body) {
  std::string names;
  for (const Node& node : body.nodes) {
    names.append(names.empty() ? "" : ", ").append(node.op->name());
  }
  return names;
}

void plan_fused(Planner& planner) {
  const passes::Fused& op = *planner.node().as<passes::Fused>();
  const auto [inputs, outputs, order] = steps::fused_operands(planner, op);
  add_loop(planner, op.body, op.shape, inputs, outputs, order);
}

}  // namespace gpuops::cpu
