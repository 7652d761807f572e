// How large the tiles of a Loop are: as large as lets the program's buffers stay in cache.
#pragma once

#include "backends/cpu/planner.h"
#include "backends/cpu/program.h"
#include "backends/cpu/tiling.h"

namespace gpuops::cpu {

// Walk 0 of the result is no array and only sets the order, so array i has walk i + 1.
Tiling tile_in_order(const TileProgram& program, const std::vector<Operand>& arrays,
                     const Dims& order, int reduced_array);

// That pay for a partial result of a reduction.
int64_t fewest_tiles_in_chunk(const Tiling& tiling);

// Whether the phrases can keep their small arguments and their sums in registers along each row.
bool goes_by_rows(const TileProgram& program, const Tiling& tiling, int inputs, int reduced_array);

}  // namespace gpuops::cpu
