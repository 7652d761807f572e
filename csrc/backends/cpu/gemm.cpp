#include "backends/cpu/gemm.h"

#include <limits>

#include "backends/cpu/threads.h"

namespace gpuops::cpu {
namespace {

// 96 KiB of the widest panel: well inside a second-level cache, and long enough to pay for
// reading and writing c.
constexpr int64_t kDepthBlock = 384;
constexpr int64_t kPanelsPerBlock = 4;
constexpr int64_t kRowBlock = 96;  // A multiple of every tile height.

void skip_segments(Offsets& segments, auto*& base, int64_t count) {
  if (segments.table) {
    segments.table += count;
  } else {
    base += count * segments.step;
  }
}

template <class T>
Product<T> plain_product(Matrix<const T> a, int64_t rows, int64_t depth, const T* packed_b,
                         const Panel& panel, Matrix<T> c, bool accumulate, const T* bias) {
  return {.rows = rows,
          .columns = panel.columns,
          .depth = depth,
          .a = a.data,
          .a_rows = {.step = a.row_stride},
          .a_step = a.column_stride,
          .b = packed_b,
          .b_step = panel.width,
          .c = c.data + panel.first,
          .c_rows = {.step = c.row_stride},
          .bias = bias ? bias + panel.first : nullptr,
          .accumulate = accumulate};
}

// One block of depth and a few panels of columns, for all rows.
template <class T>
void gemm_block(const Kernels& kernels, const Gemm<T>& job, std::span<const Panel> panels) {
  const int64_t first = panels.front().first;
  const Scratch<T> b(job.depth * (panels.back().first + panels.back().width - first));
  for (const Panel& panel : panels) {
    pack_panel(kernels, job.b, {b.data() + (panel.first - first) * job.depth, panel.width},
               job.depth, panel);
  }
  // The kernel reads a where it lies, unless each step in depth would touch a far cache line.
  const bool packs_a = job.a.column_stride != 1 && std::abs(job.a.column_stride) > kRowBlock;
  const Scratch<T> packed_a(packs_a ? kRowBlock * job.depth : 0);
  for (int64_t row = 0; row < job.rows; row += kRowBlock) {
    const int64_t rows = std::min(kRowBlock, job.rows - row);
    Matrix<const T> a = job.a.from(row, 0);
    if (packs_a) {
      const Matrix<T> packed{packed_a.data(), rows};
      copy_matrix(kernels, a.transposed(), packed, job.depth, rows);
      a = packed.transposed();
    }
    note_progress(double(rows * job.depth * std::ssize(panels)));
    for (const Panel& panel : panels) {
      kernels.of<T>().multiply(plain_product(a, rows, job.depth,
                                             b.data() + (panel.first - first) * job.depth, panel,
                                             job.c.from(row, 0), job.accumulate, job.bias));
    }
  }
}

template <class T>
void serial_gemm(const Kernels& kernels, const Gemm<T>& job, std::span<const Panel> panels) {
  const int64_t depth_blocks = ceil_div(job.depth, kDepthBlock);
  const int64_t panel_blocks =
      ceil_div(std::ssize(panels), kPanelsPerBlock * 4 / kernels.panel_vectors);
  for (int64_t panel_block = 0; panel_block < panel_blocks; ++panel_block) {
    const Range some = split(std::ssize(panels), panel_blocks, panel_block);
    for (int64_t index = 0; index < depth_blocks; ++index) {
      const Range depth = split(job.depth, depth_blocks, index);
      const Gemm<T> block{job.rows,
                          job.columns,
                          depth.size(),
                          job.a.from(0, depth.begin),
                          job.b.from(depth.begin, 0),
                          job.c,
                          index == 0 ? job.bias : nullptr,
                          job.accumulate || index > 0};
      gemm_block(kernels, block, panels.subspan(some.begin, some.size()));
    }
  }
}

// Into how many parts to cut the columns, if `threads` share the product. Each part reads all of a,
// and each part of the rows packs its own b.
int64_t column_parts(int64_t rows, int64_t panels, int64_t threads) {
  int64_t best = 1;
  int64_t best_cost = std::numeric_limits<int64_t>::max();
  for (int64_t parts = 1; parts <= std::min(panels, threads); ++parts) {
    constexpr int64_t kPackingInRows = 12;
    const int64_t cost =
        ceil_div(panels, parts) * (ceil_div(rows, threads / parts) + kPackingInRows);
    if (cost < best_cost) {
      best = parts;
      best_cost = cost;
    }
  }
  return best;
}

}  // namespace

std::vector<Panel> make_panels(const Kernels& kernels, int64_t columns, int64_t element_bytes) {
  const int64_t lanes = kernels.vector_bytes / element_bytes;
  const int64_t vectors = ceil_div(columns, lanes);
  const int64_t count = ceil_div(vectors, kernels.panel_vectors);
  std::vector<Panel> panels;
  panels.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    const Range range = split(vectors, count, index);
    panels.push_back({range.begin * lanes,
                      std::min(range.end * lanes, columns) - range.begin * lanes,
                      range.size() * lanes});
  }
  return panels;
}

int64_t friendly_pitch(int64_t columns, int64_t element_bytes) {
  const int64_t lines = ceil_div(columns * element_bytes, 64);
  return (lines % 8 == 0 ? lines + 1 : lines) * 64 / element_bytes;
}

template <class T>
void multiply_in_blocks(Multiply<T> kernel, const Product<T>& product) {
  note_progress(double(product.rows * product.segments * product.depth));
  if (product.segments * product.depth <= kDepthBlock * 3 / 2) {
    kernel(product);
    return;
  }
  const int64_t depth_blocks = ceil_div(product.depth, kDepthBlock);
  const int64_t segment_blocks =
      ceil_div(product.segments, std::max<int64_t>(kDepthBlock / product.depth, 1));
  for (int64_t outer = 0; outer < segment_blocks; ++outer) {
    for (int64_t inner = 0; inner < depth_blocks; ++inner) {
      const Range segments = split(product.segments, segment_blocks, outer);
      const Range depth = split(product.depth, depth_blocks, inner);
      Product<T> block = product;
      block.segments = segments.size();
      block.depth = depth.size();
      block.a += depth.begin * product.a_step;
      block.b += depth.begin * product.b_step;
      skip_segments(block.a_segments, block.a, segments.begin);
      skip_segments(block.b_segments, block.b, segments.begin);
      if (outer + inner > 0) {
        block.bias = nullptr;
        block.accumulate = true;
      }
      kernel(block);
    }
  }
}

template <class T>
PackedMatrix<T>::PackedMatrix(const Kernels& kernels, Matrix<const T> source, int64_t rows,
                              int64_t columns)
    : kernel_(kernels.of<T>().multiply),
      depth_(rows),
      panels_(make_panels(kernels, columns, sizeof(T))),
      memory_(rows * round_up(columns * int64_t{sizeof(T)}, kernels.vector_bytes)) {
  parallel_ranges(std::ssize(panels_), double(rows * columns) / 2, [&](Range range) {
    for (const Panel& panel : std::span(panels_).subspan(range.begin, range.size())) {
      pack_panel(kernels, source, {memory_.data<T>() + panel.first * rows, panel.width}, rows,
                 panel);
    }
  });
}

template <class T>
void PackedMatrix<T>::multiply(size_t index, Matrix<const T> a, int64_t rows, Matrix<T> c,
                               bool accumulate, const T* bias, Lookahead* lookahead) const {
  const Panel& panel = panels_[index];
  Product<T> product = plain_product(a, rows, depth_, memory_.data<T>() + panel.first * depth_,
                                     panel, c, accumulate, bias);
  product.lookahead = lookahead;
  multiply_in_blocks(kernel_, product);
}

template <class T>
void gemm(const Kernels& kernels, const Gemm<T>& job) {
  if (job.depth == 0) {
    zero_matrix(kernels, job.c, job.accumulate ? 0 : job.rows, job.columns);
    return;
  }
  const std::vector<Panel> panels = make_panels(kernels, job.columns, sizeof(T));
  const double vectors = double(job.depth) * double(ceil_div(job.columns, kernels.lanes<T>()));
  const int64_t threads = threads_for(vectors * double(job.rows + 8) / 2);
  const int64_t across = column_parts(job.rows, std::ssize(panels), threads);
  const int64_t down = std::min(threads / across, job.rows);
  parallel_for(down * across, [&](int64_t task) {
    const Range rows = split(job.rows, down, task / across);
    const Range some = split(std::ssize(panels), across, task % across);
    Gemm<T> part = job;
    part.rows = rows.size();
    part.a = job.a.from(rows.begin, 0);
    part.c = job.c.from(rows.begin, 0);
    serial_gemm(kernels, part, std::span(panels).subspan(some.begin, some.size()));
  });
}

template <class T>
void sum_rows(const Kernels& kernels, const T* rows, int64_t count, int64_t size, T* total) {
  const auto fold = kernels.fold[kLaneOf<T>][static_cast<int>(Reduction::Sum)];
  constexpr int64_t kRowsAtOnce = 16;  // As many streams as a prefetcher follows.
  std::fill_n(total, size, T(0));
  for (int64_t row = 0; row < count; row += kRowsAtOnce) {
    fold({rows + row * size, std::min(kRowsAtOnce, count - row), size, true, false, total});
  }
}

template class PackedMatrix<float>;
template class PackedMatrix<double>;
template void multiply_in_blocks(Multiply<float>, const Product<float>&);
template void multiply_in_blocks(Multiply<double>, const Product<double>&);
template void gemm(const Kernels&, const Gemm<float>&);
template void gemm(const Kernels&, const Gemm<double>&);
template void sum_rows(const Kernels&, const float*, int64_t, int64_t, float*);
template void sum_rows(const Kernels&, const double*, int64_t, int64_t, double*);

}  // namespace gpuops::cpu
