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

  // The first phrase whose results are in these slots: the terms of sums, or one value.
  std::optional<Instruction> find(std::span<const int> slots, int sums) {
    Instruction found{.sums = sums};
    const auto fits = [&](auto phrase) {
      ++found.phrase;
      found.large_arguments = arguments_of(phrase, phrases::Size::Large);
      found.small_arguments = arguments_of(phrase, phrases::Size::Small);
      std::ranges::fill(arguments_, -1);
      return phrases::kSums<decltype(phrase)> == sums && gives(phrase, slots);
    };
    if (!std::apply([&](auto... phrase) { return (fits(phrase) || ...); }, phrases::All())) {
      return std::nullopt;
    }
    // The places that it does not use get an array that it reads anyway.
    std::ranges::replace(arguments_, -1, int{arguments_[0]});
    found.arguments.assign(std::begin(arguments_), std::end(arguments_));
    return found;
  }

 private:
  template <class Formula>
  bool gives(Formula formula, std::span<const int> slots) {
    return matches(formula, slots[0]);
  }

  template <class... Terms>
  bool gives(phrases::Sums<Terms...>, std::span<const int> slots) {
    auto slot = slots.begin();
    return (matches(Terms(), *slot++) && ...);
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
  const auto find_sums = [&](std::initializer_list<TileProgram::Output*> outputs) {
    std::vector<int> terms;
    for (const TileProgram::Output* output : outputs) {
      if (output->reduction != Reduction::Sum || output->slot >= old_slots) {
        return;
      }
      terms.push_back(output->slot);
    }
    if (auto phrase = matcher.find(terms, static_cast<int>(terms.size()))) {
      phrase->result = static_cast<int>(program.slots.size());
      for (TileProgram::Output* output : outputs) {
        output->slot = static_cast<int>(program.slots.size());
        program.slots.push_back(DType{program.slots[terms[0]]});
      }
      keep(*phrase);
    }
  };
  for (TileProgram::Output& first : program.outputs) {
    for (TileProgram::Output& second : program.outputs) {
      find_sums({&first, &second});
    }
  }
  if (program.outputs.size() == 1) {
    find_sums({&program.outputs[0]});
  }
  for (const TileProgram::Output& output : program.outputs) {
    is_needed[output.slot] = true;
  }
  for (auto old = program.instructions.rbegin(); old != program.instructions.rend(); ++old) {
    if (is_needed[old->result]) {
      Instruction instruction = matcher.find({&old->result, 1}, 0).value_or(*old);
      instruction.result = old->result;
      keep(instruction);
    }
  }
  program.instructions.assign(kept.rbegin(), kept.rend());
}

}  // namespace gpuops::cpu
