#include "backends/cpu/loop.h"

#include <cstring>
#include <limits>
#include <set>

#include "backends/cpu/copy.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/tile_size.h"

namespace gpuops::cpu {
namespace {

constexpr int64_t kBytesAhead = 8192;
// Fetching a whole block at once would fill the queue of cache misses, and stall.
constexpr int kLinksPerFetch = 3;

int first_reduced_array(const TileProgram& program, size_t input_count) {
  for (size_t index = 0; index < program.outputs.size(); ++index) {
    if (program.outputs[index].reduction) {
      return static_cast<int>(input_count + index);
    }
  }
  return -1;
}

// How often a row is repeated for Reach::Row.
int64_t rows_for_chain(int64_t columns) {
  return 1 + ceil_div(kChainBlock, columns);
}

Number identity_of(Reduction reduction, DType dtype) {
  if (reduction == Reduction::Sum) {
    return int64_t{0};
  }
  return is_float(dtype) ? Number(-std::numeric_limits<double>::infinity()) : Number(INT64_MIN);
}

}  // namespace

// One thread's buffers, and its way through the tiles.
class Loop::Worker {
 public:
  Worker(const Loop& loop, const Frame& frame)
      : loop_(loop),
        frame_(frame),
        scratch_(loop.buffer_bytes_ + std::ssize(loop.homes_) * int64_t{sizeof(Slot)}),
        slots_(reinterpret_cast<Slot*>(scratch_.data() + loop.buffer_bytes_)) {
    for (size_t slot = 0; slot < loop.homes_.size(); ++slot) {
      slots_[slot] = {scratch_.data() + std::max<int64_t>(loop.homes_[slot].buffer, 0)};
    }
  }

  // A unit is a tile, or for a reduction a chunk of the tiles behind one result.
  void run(Range units) {
    if (loop_.reduced_array_ < 0) {
      loop_.tiling_.for_each(units.begin, units.end,
                             [&](const Tiling::Tile& tile) { compute(tile); });
      return;
    }
    // Chunk by chunk, since the tiles of one chunk are neighbours in memory.
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      reduce(unit % loop_.kept_tiles_, unit / loop_.kept_tiles_);
    }
  }

 private:
  void reduce(int64_t kept, int64_t chunk) {
    const Range part = split(loop_.reduced_tiles_, loop_.chunks_, chunk);
    const int64_t first = kept * loop_.reduced_tiles_;
    int64_t done = 0;
    loop_.tiling_.for_each(first + part.begin, first + part.end, [&](const Tiling::Tile& tile) {
      compute(tile);
      ++done;
      for (size_t output = 0; output < loop_.program_.outputs.size(); ++output) {
        if (loop_.program_.outputs[output].reduction) {
          fold(output, tile, done == 1, done == part.size() ? chunk : -1);
        }
      }
    });
  }

  struct Slot {
    std::byte* data;
    // What a buffer was last filled from. A broadcast array's tile seldom changes.
    const std::byte* source = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
  };

  const Tiling::Walk& walk(size_t array) const { return loop_.tiling_.walk(array + 1); }
  int64_t element_bytes(size_t array) const { return size_of(loop_.arrays_[array].dtype); }

  std::byte* address(size_t array, const Tiling::Tile& tile) const {
    return frame_.at(loop_.arrays_[array]) +
           dot(tile.index, walk(array).grid) * element_bytes(array);
  }

  void compute(const Tiling::Tile& tile) {
    for (size_t slot = 0; slot < loop_.homes_.size(); ++slot) {
      if (const int array = loop_.homes_[slot].array; array >= 0) {
        slots_[slot].data = address(array, tile);
      } else if (slot < loop_.input_count_) {
        gather(slot, tile);
      }
    }
    const int64_t count = tile.rows * tile.columns;
    Lookahead lookahead;
    for (size_t array : loop_.streams_) {
      const int64_t bytes = count * element_bytes(array);
      lookahead.add(address(array, tile) + kBytesAhead, bytes, loop_.fetches_);
    }
    for (std::span rest(loop_.program_.instructions); !rest.empty();) {
      const size_t length = std::max<size_t>(rest[0].chain_length, 1);
      if (rest[0].phrase >= 0) {
        run_phrase(rest[0], tile);
      } else {
        execute(rest.first(length), count, tile.columns, lookahead);
      }
      rest = rest.subspan(length);
    }
    for (size_t index = 0; index < loop_.program_.outputs.size(); ++index) {
      const TileProgram::Output& output = loop_.program_.outputs[index];
      const size_t array = loop_.input_count_ + index;
      if (!output.reduction && loop_.homes_[output.slot].array != static_cast<int>(array)) {
        scatter(slots_[output.slot].data, array, address(array, tile), tile.rows, tile.columns);
      }
    }
  }

  void execute(std::span<const TileProgram::Instruction> run, int64_t count, int64_t columns,
               Lookahead& lookahead) const {
    Link links[TileProgram::kLongestChain];
    for (size_t step = 0; step < run.size(); ++step) {
      Link& link = links[step];
      link.function = run[step].function;
      link.carried = run[step].carried;
      link.fetches = step % kLinksPerFetch == 0;
      link.result = run[step].is_stored ? array_of(run[step].result) : TileArray{};
      for (size_t index = 0; index < run[step].arguments.size(); ++index) {
        link.arguments[index] = array_of(run[step].arguments[index]);
      }
    }
    if (run.size() > 1) {
      loop_.kernels_.chain[lane_index(loop_.program_.slots[run[0].result])](
          links, std::ssize(run), count, columns, lookahead);
      return;
    }
    lookahead.advance();
    if (run[0].map) {
      MapArgument arguments[3];
      for (size_t index = 0; index < run[0].arguments.size(); ++index) {
        const auto [data, reach] = links[0].arguments[index];
        arguments[index] = {data, reach == Reach::Block ? 0 : -1};
      }
      run[0].map(arguments, links[0].result.data, count);
    } else {
      run[0].convert(links[0].arguments[0].data, links[0].result.data, count);
    }
  }

  void run_phrase(const TileProgram::Instruction& instruction, const Tiling::Tile& tile) const {
    const DType lane = loop_.program_.slots[instruction.result];
    PhraseArrays arrays;
    std::ranges::transform(instruction.arguments, arrays.arguments,
                           [&](int slot) { return array_of(slot); });
    for (int index = 0; index < 2; ++index) {
      const int slot = instruction.result + (index < instruction.sums ? index : 0);
      arrays.results[index] = array_of(slot);
      if (index < instruction.sums && !loop_.by_rows_) {
        const auto [rows, columns] = held_of(slot, tile);
        std::memset(slots_[slot].data, 0, rows * columns * size_of(lane));
      }
    }
    with_float_type(lane, [&]<class T>(T) {
      loop_.kernels_.of<T>().phrase[loop_.by_rows_][instruction.phrase](arrays, tile.rows,
                                                                        tile.columns);
    });
  }

  TileArray array_of(int slot) const { return {slots_[slot].data, loop_.homes_[slot].reach}; }

  // The rows and columns that stand for a tile in a slot's buffer.
  std::pair<int64_t, int64_t> held_of(size_t slot, const Tiling::Tile& tile) const {
    switch (loop_.homes_[slot].reach) {
      case Reach::Block:
        return {1, std::min(kChainBlock, tile.rows * tile.columns)};
      case Reach::Row:
        return {std::min(rows_for_chain(tile.columns), tile.rows), tile.columns};
      case Reach::Column:
        return {tile.rows, 1};
      default:
        return {tile.rows, tile.columns};
    }
  }

  void gather(size_t array, const Tiling::Tile& tile) {
    Slot& slot = slots_[array];
    const bool is_uniform = loop_.homes_[array].reach == Reach::Block;
    const auto [rows, columns] = held_of(array, tile);
    const Slot wanted{slot.data, address(array, tile), rows, columns};
    if (wanted.source != slot.source || wanted.rows > slot.rows ||
        (is_uniform ? wanted.columns > slot.columns : wanted.columns != slot.columns)) {
      slot = wanted;
      copy_kernel(loop_.kernels_,
                  element_bytes(array))({slot.source, walk(array).row, walk(array).column,
                                         slot.data, slot.columns, 1, slot.rows, slot.columns});
    }
  }

  void scatter(const std::byte* tile, size_t array, std::byte* destination, int64_t rows,
               int64_t columns) const {
    copy_kernel(loop_.kernels_, element_bytes(array))(
        {tile, columns, 1, destination, walk(array).row, walk(array).column, rows, columns});
  }

  // Writes the totals to `finished_chunk`, unless that is negative.
  void fold(size_t index, const Tiling::Tile& tile, bool is_first, int64_t finished_chunk) {
    const TileProgram::Output& output = loop_.program_.outputs[index];
    const size_t array = loop_.input_count_ + index;
    const DType dtype = loop_.arrays_[array].dtype;
    std::byte* totals = scratch_.data() + loop_.totals_[index];
    const auto [held_rows, held_columns] = held_of(output.slot, tile);
    const bool over_rows = walk(array).row == 0;
    const bool over_columns = walk(array).column == 0;
    // A column of totals is better taken as one row than as many short ones.
    const Fold job{slots_[output.slot].data,
                   held_rows,
                   held_columns,
                   over_rows,
                   held_columns == 1 ? over_rows : over_columns,
                   totals};
    const int64_t rows = over_rows ? 1 : tile.rows;
    const int64_t columns = over_columns ? 1 : tile.columns;
    if (is_first) {
      alignas(int64_t) std::byte identity[sizeof(int64_t)];
      write_number(identity_of(*output.reduction, dtype), dtype, identity);
      copy_kernel(loop_.kernels_,
                  size_of(dtype))({identity, 0, 0, totals, 0, 1, 1, rows * columns});
    }
    loop_.kernels_.fold[lane_index(dtype)][static_cast<int>(*output.reduction)](job);
    if (finished_chunk >= 0) {
      scatter(totals, array, address(array, tile) + finished_chunk * loop_.chunk_strides_[index],
              rows, columns);
    }
  }

  const Loop& loop_;
  const Frame& frame_;
  const Scratch<std::byte> scratch_;
  Slot* const slots_;
};

Loop::Loop(const Kernels& kernels, TileProgram program, std::vector<Operand> arrays,
           const Dims& order)
    : kernels_(kernels),
      program_(std::move(program)),
      arrays_(std::move(arrays)),
      input_count_(arrays_.size() - program_.outputs.size()),
      reduced_array_(first_reduced_array(program_, input_count_)),
      tiling_(tile_in_order(program_, arrays_, order, reduced_array_)),
      by_rows_(goes_by_rows(program_, tiling_, static_cast<int>(input_count_), reduced_array_)),
      chunk_strides_(program_.outputs.size()),
      work_(double(arrays_[0].size()) * program_.cost / double(kernels.lanes<float>())) {
  assign_homes();
  const int64_t blocks = ceil_div(tiling_.tile_rows() * tiling_.tile_columns(),
                                  4 * kernels.panel_vectors * kernels.lanes<float>());
  for (std::span rest(program_.instructions); !rest.empty();) {
    const auto length = std::max<int64_t>(rest[0].chain_length, 1);
    fetches_ += length > 1 ? blocks * ceil_div(length, kLinksPerFetch) : rest[0].phrase < 0;
    rest = rest.subspan(length);
  }
  constexpr int64_t kLargeSize = 1 << 19;
  // A single loop keeps the hardware prefetcher busy by itself, and a phrase does its own fetching.
  const bool looks_ahead = arrays_[0].size() >= kLargeSize && fetches_ > 0 &&
                           program_.instructions.size() + (reduced_array_ >= 0) > 1;
  for (size_t array = 0; looks_ahead && array < arrays_.size(); ++array) {
    if (tiling_.is_dense(array + 1) && !arrays_[array].is_broadcast()) {
      streams_.push_back(array);
    }
  }
  for (int axis = 0; axis < tiling_.grid().size(); ++axis) {
    const bool is_reduced = reduced_array_ >= 0 && tiling_.walk(reduced_array_ + 1).grid[axis] == 0;
    (is_reduced ? reduced_tiles_ : kept_tiles_) *= tiling_.grid()[axis];
  }
  constexpr int64_t kEnoughTasks = 64;
  const int64_t fewest = fewest_tiles_in_chunk(tiling_);
  chunks_ = ceil_div(reduced_tiles_,
                     std::clamp<int64_t>(reduced_tiles_ * kept_tiles_ / kEnoughTasks, fewest, 256));
}

int64_t Loop::add_buffer(Reach reach) {
  int64_t widest = 1;
  for (DType dtype : program_.slots) {
    widest = std::max(widest, size_of(dtype));
  }
  const int64_t columns = tiling_.tile_columns();
  const int64_t tile = tiling_.tile_rows() * columns;
  const int64_t elements = std::min(tile, reach == Reach::Block    ? kChainBlock
                                          : reach == Reach::Row    ? kChainBlock + 2 * columns
                                          : reach == Reach::Column ? tiling_.tile_rows()
                                                                   : tile);
  // The extra lines keep buffers from looking alike to the store-forwarding logic.
  return std::exchange(buffer_bytes_, buffer_bytes_ + round_up(elements * widest, 64) + 192);
}

Reach Loop::least_reach(size_t array) const {
  const Tiling::Walk& walk = tiling_.walk(array + 1);
  const bool is_uniform = walk.column == 0 && (walk.row == 0 || tiling_.tile_rows() == 1);
  return is_uniform ? Reach::Block : walk.row == 0 ? Reach::Row : Reach::Tile;
}

void Loop::assign_homes() {
  homes_.resize(program_.slots.size());
  last_use_.resize(homes_.size());
  std::vector<bool> needs_whole_tile(homes_.size());
  for (size_t step = 0; step < program_.instructions.size(); ++step) {
    for (int slot : program_.instructions[step].arguments) {
      last_use_[slot] = step;
      needs_whole_tile[slot] = needs_whole_tile[slot] || program_.instructions[step].convert;
    }
  }
  for (size_t index = 0; index < program_.outputs.size(); ++index) {
    const auto [slot, reduction] = program_.outputs[index];
    const size_t array = input_count_ + index;
    last_use_[slot] = program_.instructions.size();
    needs_whole_tile[slot] = true;
    totals_.push_back(reduction ? add_buffer() : 0);
    if (!reduction && slot >= static_cast<int>(input_count_) && tiling_.is_dense(array + 1)) {
      homes_[slot].array = static_cast<int>(array);
    }
  }

  for (size_t slot = 0; slot < input_count_; ++slot) {
    const Reach least = least_reach(slot);
    const bool is_enough =
        least == Reach::Block ? !needs_whole_tile[slot] : program_.is_chained[slot];
    const bool is_column =
        by_rows_ && program_.is_small[slot] && tiling_.walk(slot + 1).column == 0;
    const Reach reach = is_column ? Reach::Column : is_enough ? least : Reach::Tile;
    homes_[slot] = tiling_.is_dense(slot + 1) ? Home{static_cast<int>(slot)}
                                              : Home{-1, add_buffer(reach), reach};
  }

  std::vector<int64_t> spares[2];  // Of blocks, and of tiles.
  for (size_t step = 0; step < program_.instructions.size(); ++step) {
    const TileProgram::Instruction& instruction = program_.instructions[step];
    if (instruction.sums > 0) {
      const Reach reach = by_rows_ ? Reach::Column : least_reach(reduced_array_);
      for (int slot = instruction.result; slot < instruction.result + instruction.sums; ++slot) {
        homes_[slot] = {-1, add_buffer(reach), reach};
      }
    } else if (Home& home = homes_[instruction.result]; home.array < 0 && instruction.is_stored) {
      home.reach = program_.is_chained[instruction.result] ? Reach::Block : Reach::Tile;
      std::vector<int64_t>& spare = spares[home.reach == Reach::Tile];
      if (spare.empty()) {
        spare.push_back(add_buffer(home.reach));
      }
      home.buffer = spare.back();
      spare.pop_back();
    }
    for (int slot : std::set(instruction.arguments.begin(), instruction.arguments.end())) {
      const bool has_buffer = slot >= static_cast<int>(input_count_) && homes_[slot].array < 0 &&
                              homes_[slot].buffer >= 0;
      if (has_buffer && last_use_[slot] == step) {
        spares[homes_[slot].reach == Reach::Tile].push_back(homes_[slot].buffer);
      }
    }
  }
}

void Loop::redirect(size_t output, const Operand& partials) {
  Operand& array = arrays_[input_count_ + output];
  array.storage = partials.storage;
  array.offset = partials.offset;
  chunk_strides_[output] = partials.bytes() / chunks_;
}

bool Loop::can_overwrite(size_t input, size_t output) const {
  const Operand& source = arrays_[input];
  const Operand& destination = arrays_[input_count_ + output];
  const auto [slot, reduction] = program_.outputs[output];
  const auto readers = std::ranges::count(arrays_, source.storage, &Operand::storage);
  if (reduction || readers > 1 || source.dtype != destination.dtype ||
      source.strides != destination.strides) {
    return false;
  }
  const auto writer =
      std::ranges::find(program_.instructions, slot, &TileProgram::Instruction::result);
  return writer != program_.instructions.end() &&
         last_use_[input] <= static_cast<size_t>(writer - program_.instructions.begin());
}

void Loop::run(const Frame& frame) const {
  parallel_ranges(kept_tiles_ * chunks_, work_,
                  [&](Range units) { Worker(*this, frame).run(units); });
}

Loop::Runner::Runner(const Loop& loop, const Frame& frame)
    : loop_(loop), worker_(std::make_unique<Worker>(loop, frame)) {}

Loop::Runner::~Runner() = default;

void Loop::Runner::run() {
  worker_->run({0, loop_.kept_tiles_ * loop_.chunks_});
}

}  // namespace gpuops::cpu
