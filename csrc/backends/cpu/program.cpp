#include "backends/cpu/program.h"

#include <array>

#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace gpuops::cpu {
namespace {

class Compiler {
 public:
  Compiler(const Kernels& kernels, const Graph& body, TileProgram& program)
      : kernels_(kernels), body_(body), program_(program), values_(body.types.size()) {}

  void run() {
    for (ValueId input : body_.inputs) {
      define(input, add_slot(body_.types[input].dtype));
    }
    for (const Node& node : body_.nodes) {
      add(node);
    }
    for (ValueId output : body_.outputs) {
      const Value& value = values_[output];
      const int slot = value.reduction ? value.first : slot_as(output, body_.types[output].dtype);
      program_.outputs.push_back({slot, value.reduction});
    }
    form_phrases(body_, program_);
    form_chains();
    find_chained_slots();
    find_small_slots();
  }

 private:
  // A value may be at hand in several types, each of which holds it exactly.
  struct Value {
    int first = -1;
    std::array<std::optional<int>, kDTypeCount> slots;
    std::optional<Reduction> reduction;
  };

  void form_chains() {
    std::vector<int> uses(program_.slots.size());
    for (const TileProgram::Instruction& instruction : program_.instructions) {
      for (int slot : instruction.arguments) {
        ++uses[slot];
      }
    }
    for (const TileProgram::Output& output : program_.outputs) {
      ++uses[output.slot];
    }
    TileProgram::Instruction* head = nullptr;
    for (TileProgram::Instruction& instruction : program_.instructions) {
      const DType lane = program_.slots[instruction.result];
      if (!instruction.map || !is_chainable(instruction.function) || !is_float(lane)) {
        head = nullptr;
      } else if (!head || program_.slots[head->result] != lane ||
                 head->chain_length == TileProgram::kLongestChain) {
        head = &instruction;
        head->chain_length = 1;
      } else {
        TileProgram::Instruction& before = head[head->chain_length++ - 1];
        const auto found = std::ranges::find(instruction.arguments, before.result);
        if (found != instruction.arguments.end()) {
          instruction.carried = static_cast<int>(found - instruction.arguments.begin());
          before.is_stored = uses[before.result] > 1;
        }
      }
    }
  }

  void find_chained_slots() {
    std::vector<bool>& is_chained = program_.is_chained;
    is_chained.assign(program_.slots.size(), true);
    std::vector<const TileProgram::Instruction*> made_by(is_chained.size());
    for (std::span rest(program_.instructions); !rest.empty();) {
      const std::span run = rest.first(std::max<size_t>(rest[0].chain_length, 1));
      for (const TileProgram::Instruction& instruction : run) {
        for (int slot : instruction.arguments) {
          is_chained[slot] = is_chained[slot] && (run.size() > 1 || instruction.phrase >= 0) &&
                             (!made_by[slot] || made_by[slot] == run.data());
        }
        made_by[instruction.result] = run.data();
        is_chained[instruction.result] = run.size() > 1;
      }
      rest = rest.subspan(run.size());
    }
    for (const TileProgram::Output& output : program_.outputs) {
      is_chained[output.slot] = false;
    }
  }

  void find_small_slots() {
    program_.is_small = program_.is_chained;
    for (const TileProgram::Instruction& instruction : program_.instructions) {
      for (size_t index = 0; index < instruction.arguments.size(); ++index) {
        if (instruction.phrase < 0 || instruction.large_arguments >> index & 1) {
          program_.is_small[instruction.arguments[index]] = false;
        }
      }
    }
  }

  int add_slot(DType dtype) {
    program_.slots.push_back(dtype);
    program_.cost += 2;
    return static_cast<int>(program_.slots.size()) - 1;
  }

  void define(ValueId value, int slot) {
    values_[value].first = slot;
    values_[value].slots[static_cast<int>(program_.slots[slot])] = slot;
  }

  int convert(int slot, DType dtype) {
    if (program_.slots[slot] == dtype) {
      return slot;
    }
    const auto kernel =
        kernels_.convert[static_cast<int>(program_.slots[slot])][static_cast<int>(dtype)];
    program_.instructions.push_back({nullptr, kernel, {slot}, add_slot(dtype)});
    return program_.instructions.back().result;
  }

  int slot_as(ValueId value, DType dtype) {
    std::optional<int>& slot = values_[value].slots[static_cast<int>(dtype)];
    if (!slot) {
      slot = convert(values_[value].first, dtype);
    }
    return *slot;
  }

  void add(const Node& node) {
    const ValueId output = node.outputs[0];
    const DType dtype = body_.types[output].dtype;
    const DType lane = compute_type(body_.types[node.inputs.back()].dtype);
    if (const auto* reduce = node.as<ops::Reduce>()) {
      values_[output] = {slot_as(node.inputs[0], lane), {}, reduce->reduction};
    } else if (const auto* elementwise = node.as<ops::Elementwise>()) {
      const Function function = elementwise->function;
      TileProgram::Instruction instruction{
          kernels_.map[lane_index(lane)][static_cast<int>(function)]};
      for (ValueId input : node.inputs) {
        instruction.arguments.push_back(slot_as(input, lane));
      }
      instruction.result = add_slot(lane);
      instruction.function = function;
      program_.instructions.push_back(instruction);
      program_.cost += needs_floats(function) || function == Function::Power ? 12 : 0;
      // Narrowing rounds or wraps as a separate op would. A comparison is exact in any type.
      define(output,
             is_comparison(function) ? instruction.result : convert(instruction.result, dtype));
    } else {
      define(output, slot_as(node.inputs[0], dtype));
    }
  }

  const Kernels& kernels_;
  const Graph& body_;
  TileProgram& program_;
  std::vector<Value> values_;
};

}  // namespace

TileProgram::TileProgram(const Kernels& kernels, const Graph& body) {
  Compiler(kernels, body, *this).run();
}

}  // namespace gpuops::cpu
