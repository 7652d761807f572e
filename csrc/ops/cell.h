#pragma once

#include <cstdint>

namespace gpuops {

// The recurrent cells. Gates are in PyTorch's order: i, f, g, o and r, z, n.
enum class Cell : uint8_t { Tanh, Relu, Lstm, Gru };
inline constexpr int kCellCount = 4;

constexpr int64_t gate_count(Cell cell) {
  if (cell == Cell::Lstm) {
    return 4;
  }
  return cell == Cell::Gru ? 3 : 1;
}

constexpr const char* name_of(Cell cell) {
  constexpr const char* names[kCellCount] = {"tanh", "relu", "lstm", "gru"};
  return names[static_cast<int>(cell)];
}

}  // namespace gpuops
