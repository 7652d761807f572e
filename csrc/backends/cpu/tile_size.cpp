#include "backends/cpu/tile_size.h"

namespace gpuops::cpu {
namespace {

constexpr int64_t kTileSize = 1024;
constexpr int64_t kChainedTileSize = 4096;
constexpr int64_t kDirectTileSize = 8192;
constexpr int64_t kPhraseTileSize = 16384;

// Apart from phrases, and from a conversion at either end.
bool is_one_chain(const TileProgram& program) {
  size_t covered = 0;
  size_t longest = 0;
  for (const TileProgram::Instruction& instruction : program.instructions) {
    const bool is_end = &instruction == &program.instructions.front() ||
                        &instruction == &program.instructions.back();
    covered += instruction.phrase >= 0 || (instruction.convert && is_end);
    longest = std::max(longest, instruction.chain_length);
  }
  return !program.instructions.empty() && covered + longest == program.instructions.size();
}

}  // namespace

bool goes_by_rows(const TileProgram& program, const Tiling& tiling, int inputs, int reduced_array) {
  constexpr int64_t kFewestColumns = 8;
  const auto is_uniform = [&](int array) { return tiling.walk(array + 1).column == 0; };
  const auto allows = [&](const TileProgram::Instruction& instruction) {
    for (size_t index = 0; index < instruction.arguments.size(); ++index) {
      const int slot = instruction.arguments[index];
      const int wrong = slot < inputs && is_uniform(slot) ? instruction.large_arguments
                                                          : instruction.small_arguments;
      if (wrong >> index & 1) {
        return false;
      }
    }
    return instruction.sums == 0 || is_uniform(reduced_array);
  };
  return tiling.tile_columns() >= kFewestColumns &&
         std::ranges::all_of(program.instructions, allows);
}

Tiling tile_in_order(const TileProgram& program, const std::vector<Operand>& arrays,
                     const Dims& order, int reduced_array) {
  std::vector<Dims> strides{Layout::dense(arrays[0], order).strides};
  for (const Operand& array : arrays) {
    strides.push_back(array.strides);
  }
  const auto tile = [&](int64_t size) {
    return Tiling(arrays[0].shape, strides, size, reduced_array < 0 ? -1 : reduced_array + 1);
  };
  // One loop from memory to memory has no buffers to keep in cache, and runs better in long tiles.
  if (program.instructions.size() + (reduced_array >= 0) == 1 && program.outputs.size() == 1) {
    Tiling tiling = tile(kDirectTileSize);
    bool is_direct = true;
    for (int array = 0; array < std::ssize(arrays); ++array) {
      is_direct = is_direct && (array == reduced_array || tiling.is_dense(array + 1));
    }
    if (is_direct) {
      return tiling;
    }
  }
  // A chain keeps only a block of most values, and a phrase none.
  const bool is_phrase = program.instructions.size() == 1 && program.instructions[0].phrase >= 0;
  const auto whole_buffers = [&](const Tiling& tiling) {
    const auto inputs = static_cast<int>(arrays.size() - program.outputs.size());
    const bool by_rows = goes_by_rows(program, tiling, inputs, reduced_array);
    size_t buffers = 0;
    for (int array = 0; array < std::ssize(arrays); ++array) {
      const Tiling::Walk& walk = tiling.walk(array + 1);
      const bool is_repeated =
          (walk.row == 0 && (array < inputs ? program.is_chained[array] : is_phrase)) ||
          (walk.column == 0 && by_rows && (array < inputs ? program.is_small[array] : is_phrase));
      buffers += !tiling.is_dense(array + 1) && !is_repeated;
    }
    return buffers;
  };
  if (is_phrase) {
    if (Tiling tiling = tile(kPhraseTileSize); whole_buffers(tiling) == 0) {
      return tiling;
    }
  }
  if (is_one_chain(program)) {
    if (Tiling tiling = tile(kChainedTileSize); whole_buffers(tiling) <= 2) {
      return tiling;
    }
  }
  return tile(kTileSize);
}

int64_t fewest_tiles_in_chunk(const Tiling& tiling) {
  const int64_t size = tiling.tile_rows() * tiling.tile_columns();
  return size > kDirectTileSize ? 1 : size > 2 * kTileSize ? 4 : 32;
}

}  // namespace gpuops::cpu
