// Matrix products, built on the one micro-kernel: cache blocking, packing and threading.
#pragma once

#include <vector>

#include "backends/cpu/copy.h"
#include "backends/cpu/memory.h"

namespace gpuops::cpu {

// A block of columns that the micro-kernel takes at once.
struct Panel {
  int64_t first;
  int64_t columns;
  int64_t width;  // `columns`, rounded up to whole vectors.
};

// Cuts columns into the fewest panels, of nearly equal width.
std::vector<Panel> make_panels(const Kernels& kernels, int64_t columns, int64_t element_bytes);

// A row length of at least `columns`, in whole cache lines, that spreads rows over all cache sets.
int64_t friendly_pitch(int64_t columns, int64_t element_bytes);

// Copies `rows` rows of a panel, and zeroes the rest of its width.
template <class T>
void pack_panel(const Kernels& kernels, Matrix<const T> from, Matrix<T> to, int64_t rows,
                const Panel& panel) {
  copy_matrix(kernels, from.from(0, panel.first), to, rows, panel.columns);
  if (panel.width > panel.columns) {
    zero_matrix(kernels, to.from(0, panel.columns), rows, panel.width - panel.columns);
  }
}

// Runs a product in blocks of depth, so that each block of b stays in cache for all rows.
template <class T>
void multiply_in_blocks(Multiply<T> kernel, const Product<T>& product);

// A right-hand side that is packed once and used many times.
template <class T>
class PackedMatrix {
 public:
  PackedMatrix(const Kernels& kernels, Matrix<const T> source, int64_t rows, int64_t columns);

  const std::vector<Panel>& panels() const { return panels_; }
  // c = a * this, for one panel of columns. `c` and `bias` start at column 0.
  void multiply(size_t panel, Matrix<const T> a, int64_t rows, Matrix<T> c, bool accumulate,
                const T* bias = nullptr, Lookahead* lookahead = nullptr) const;

 private:
  Multiply<T> kernel_;
  int64_t depth_;
  std::vector<Panel> panels_;
  Memory memory_;
};

// c = a * b + bias. The rows of c are contiguous.
template <class T>
struct Gemm {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  const T* bias = nullptr;
  bool accumulate = false;
};

template <class T>
void gemm(const Kernels& kernels, const Gemm<T>& job);

// Adds up `count` arrays of `size` elements that lie one after another, into `total`.
template <class T>
void sum_rows(const Kernels& kernels, const T* rows, int64_t count, int64_t size, T* total);

}  // namespace gpuops::cpu
