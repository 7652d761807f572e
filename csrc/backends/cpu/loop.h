// Runs a TileProgram over strided arrays.
#pragma once

#include "backends/cpu/planner.h"
#include "backends/cpu/program.h"
#include "backends/cpu/tiling.h"

namespace gpuops::cpu {

class Loop {
  class Worker;

 public:
  // `arrays` are the program's inputs and then its outputs, all broadcast to one shape, so that a
  // reduction's result has stride 0 along the axes that it reduces. Tiles follow `order`.
  Loop(const Kernels& kernels, TileProgram program, std::vector<Operand> arrays, const Dims& order);

  // A long reduction is cut into this many chunks, which bounds rounding error and gives threads
  // work. The count does not depend on the threads, so neither does the result.
  int64_t chunks() const { return chunks_; }
  void keep_sums_whole() { chunks_ = 1; }
  // Makes chunk i of an output go to row i of `partials`, in the layout that the output has.
  void redirect(size_t output, const Operand& partials);

  // Whether an output may lie where an input does. That spares memory, and the reading of each
  // cache line before it is written.
  bool can_overwrite(size_t input, size_t output) const;

  void run(const Frame& frame) const;

  // For a small loop that one thread runs again and again, as the frame's places change.
  class Runner {
   public:
    Runner(const Loop& loop, const Frame& frame);
    ~Runner();
    void run();

   private:
    const Loop& loop_;
    std::unique_ptr<Worker> worker_;
  };

 private:
  // Where a slot's tile is: in an array, if that is dense there, or else in a buffer.
  struct Home {
    int array = -1;
    int64_t buffer = -1;  // In bytes. A value that stays in registers has none.
    Reach reach = Reach::Tile;
  };

  // What is enough to hold an array's part of a tile.
  Reach least_reach(size_t array) const;
  void assign_homes();
  int64_t add_buffer(Reach reach = Reach::Tile);

  const Kernels& kernels_;
  TileProgram program_;
  std::vector<Operand> arrays_;
  size_t input_count_;
  int reduced_array_;  // Any one result of a reduction, or -1.
  Tiling tiling_;
  bool by_rows_;  // How phrases go through a tile.
  std::vector<Home> homes_;
  std::vector<size_t> last_use_;        // By slot: an instruction, or past the last for an output.
  std::vector<size_t> streams_;         // The arrays that are worth fetching ahead.
  std::vector<int64_t> totals_;         // By output: the buffer that a reduction gathers in.
  std::vector<int64_t> chunk_strides_;  // By output, in bytes.
  int64_t fetches_ = 0;                 // How often the Lookahead is advanced in a full tile.
  int64_t buffer_bytes_ = 0;
  int64_t kept_tiles_ = 1;     // The tiles that share no result.
  int64_t reduced_tiles_ = 1;  // The tiles behind each of those.
  int64_t chunks_ = 1;
  double work_;
};

}  // namespace gpuops::cpu
