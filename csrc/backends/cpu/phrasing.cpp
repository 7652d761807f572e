// Finds the formulas of simd/phrases.h in a TileProgram.
#include <utility>

#include "backends/cpu/program.h"

namespace gpuops::cpu {
namespace {

using Instruction = TileProgram::Instruction;

class Matcher {
 public:
  Matcher(const Graph& body, const TileProgram& program)
      : body_(body), makers_(program.slots.size()) {
    for (const Instruction& instruction : program.instructions) {
      if (instruction.map && is_float(program.slots[instruction.result])) {
        makers_[instruction.result] = &instruction;
      }
    }
  }

  // The first phrase whose results are in these slots: the terms of two sums, or one value.
  std::optional<Instruction> find(std::initializer_list<int> slots) {
    int index = -1;
    const auto fits = [&](auto phrase) {
      ++index;
      std::ranges::fill(arguments_, -1);
      return gives(phrase, std::span(slots));
    };
    if (!std::apply([&](auto... phrase) { return (fits(phrase) || ...); }, phrases::All())) {
      return std::nullopt;
    }
    // The places that it does not use get an array that it reads anyway.
    std::ranges::replace(arguments_, -1, int{arguments_[0]});
    return Instruction{.arguments{std::begin(arguments_), std::end(arguments_)}, .phrase = index};
  }

 private:
  template <class Formula>
  bool gives(Formula formula, std::span<const int> slots) {
    return slots.size() == 1 && matches(formula, slots[0]);
  }

  template <class First, class Second>
  bool gives(phrases::Sums<First, Second>, std::span<const int> slots) {
    return slots.size() == 2 && matches(First(), slots[0]) && matches(Second(), slots[1]);
  }

  template <int Index, phrases::Size S>
  bool matches(phrases::Argument<Index, S>, int slot) {
    const bool is_scalar =
        slot < std::ssize(body_.inputs) && body_.types[body_.inputs[slot]].size() == 1;
    const int before = std::exchange(arguments_[Index], slot);
    return (before < 0 || before == slot) && (is_scalar || S != phrases::Size::Scalar);
  }

  template <Function F, class... Terms>
  bool matches(phrases::Call<F, Terms...>, int slot) {
    const Instruction* maker = makers_[slot];
    int index = 0;
    return maker && maker->function == F && (matches(Terms(), maker->arguments[index++]) && ...);
  }

  const Graph& body_;
  std::vector<const Instruction*> makers_;  // By slot.
  int arguments_[phrases::kArguments];
};

}  // namespace

void form_phrases(const Graph& body, TileProgram& program) {
  Matcher matcher(body, program);
  std::vector<Instruction> kept;  // From the last on.
  std::vector<bool> is_needed(program.slots.size() + program.outputs.size());
  const auto keep = [&](const Instruction& instruction) {
    kept.push_back(instruction);
    for (const int slot : instruction.arguments) {
      is_needed[slot] = true;
    }
  };

  const int old_slots = static_cast<int>(program.slots.size());
  const auto is_plain_sum = [&](const TileProgram::Output& output) {
    return output.reduction == Reduction::Sum && output.slot < old_slots;
  };
  for (TileProgram::Output& first : program.outputs) {
    for (TileProgram::Output& second : program.outputs) {
      auto phrase = is_plain_sum(first) && is_plain_sum(second)
                        ? matcher.find({first.slot, second.slot})
                        : std::nullopt;
      if (phrase) {
        const DType lane = program.slots[first.slot];
        phrase->gives_sums = true;
        phrase->result = first.slot = static_cast<int>(program.slots.size());
        second.slot = first.slot + 1;
        program.slots.insert(program.slots.end(), 2, lane);
        keep(*phrase);
      }
    }
  }
  for (const TileProgram::Output& output : program.outputs) {
    is_needed[output.slot] = true;
  }
  for (auto old = program.instructions.rbegin(); old != program.instructions.rend(); ++old) {
    if (is_needed[old->result]) {
      Instruction instruction = matcher.find({old->result}).value_or(*old);
      instruction.result = old->result;
      keep(instruction);
    }
  }
  program.instructions.assign(kept.rbegin(), kept.rend());
}

}  // namespace gpuops::cpu
