// A fused group of elementwise ops, as a straight-line program over tiles.
//
// Each instruction runs a vector loop over a whole tile, which is small enough to stay in the
// nearest cache. Runs of cheap ones are chained through registers, and the commonest formulas have
// loops of their own. So no compiler is needed at run time.
#pragma once

#include <vector>

#include "backends/cpu/simd/kernels.h"
#include "core/graph.h"

namespace gpuops::cpu {

// A slot is a tile of one type. The first slots are the inputs, in order.
struct TileProgram {
  static constexpr size_t kLongestChain = 24;

  struct Instruction {
    void (*map)(const MapArgument*, void*, int64_t) = nullptr;
    void (*convert)(const void*, void*, int64_t) = nullptr;
    std::vector<int> arguments;
    int result = 0;
    // In a chain, an instruction runs as a Link. The first one says how long the chain is.
    Function function = Function::Add;
    size_t chain_length = 0;
    int carried = -1;
    bool is_stored = true;
    // Without `map` or `convert`, this is an index into phrases::All.
    int phrase = -1;
    int sums = 0;             // How many it gives, in `result` and the slot after that.
    int large_arguments = 0;  // A bit for each.
    int small_arguments = 0;
  };

  struct Output {
    int slot;
    std::optional<Reduction> reduction;
  };

  TileProgram(const Kernels& kernels, const Graph& body);

  std::vector<DType> slots;
  std::vector<Instruction> instructions;
  // One for each of the body's. A reduction's slot has the type in which it is computed.
  std::vector<Output> outputs;
  // By slot: whether one chain is all that uses it, or for an input, whether only chains and
  // phrases do.
  std::vector<bool> is_chained;
  // By slot: whether it is nothing but a small argument of phrases.
  std::vector<bool> is_small;
  double cost = 0;  // Vector instructions for each vector of elements.
};

// Puts phrases in the place of the instructions that they stand for.
void form_phrases(const Graph& body, TileProgram& program);

}  // namespace gpuops::cpu
