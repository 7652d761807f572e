// How the lanes of a GPU share one pass over several strided arrays.
//
// The axes are those that the results keep and those that reductions sum over. Lanes take kept
// positions, and teams of lanes share the reduced ones. Along the innermost axis, each lane moves
// `pack` elements at a time.
#pragma once

#include "backends/kernels/kernel.h"
#include "backends/steps/axes.h"

namespace gpuops::kernels {

struct Loop {
  // The arrays have been broadcast to one shape. `reduced` is one of them that a reduction writes.
  Loop(const Planner& planner, std::span<const Operand> arrays, const Dims& order,
       std::optional<size_t> reduced);

  // The stride of a pattern along the innermost axis.
  int64_t inner_stride(size_t pattern) const {
    return (is_inner_reduced ? reduced : kept).back().strides[pattern];
  }
  bool is_scalar(size_t pattern) const;
  int64_t blocks() const { return ceil_div(kept_count, kLanes / team) * chunks; }

  // Arrays with equal strides share their offsets. The axes' strides are by pattern.
  std::vector<size_t> pattern_of;  // By array.
  size_t patterns = 0;
  std::vector<steps::Axis> kept;  // Never empty.
  std::vector<steps::Axis> reduced;
  bool is_inner_reduced = false;
  int64_t pack = 1;
  bool is_large = false;  // Whether some position or offset needs 64 bits.

  // These count packs.
  int64_t kept_count = 1;
  int64_t reduced_count = 1;
  int64_t team = 1;    // The lanes of one block that share a kept position.
  int64_t chunks = 1;  // The blocks that do. Each writes a partial result.
};

// The kernel and sizes that compute `body`, whose inputs and outputs are the loop's arrays. Partial
// results of reductions lie `chunk_stride` elements apart.
Launch generate(const Graph& body, const Loop& loop, std::vector<Operand> arrays,
                int64_t chunk_stride);

}  // namespace gpuops::kernels
