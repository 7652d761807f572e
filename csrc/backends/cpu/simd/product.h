// The micro-kernel behind every Product. An `Arithmetic` says how a is read, how two vectors are
// multiplied and added, and how a sum is written.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace gpuops::cpu::GPUOPS_ISA {

GPUOPS_INLINE int64_t offset_at(Offsets offsets, int64_t index) {
  return offsets.table ? offsets.table[index] : index * offsets.step;
}

template <int Vectors, class T>
GPUOPS_INLINE Vector<T> load_bias(const T* bias, int vector, Part last) {
  if (!bias) {
    return Vector<T>(0);
  }
  return vector + 1 < Vectors ? load(bias + vector * kLanes<T>)
                              : last.load(bias + vector * kLanes<T>);
}

// Keeps Rows x Vectors sums in registers, for each of `tiles` blocks of rows from `first_row` on.
template <class Arithmetic, int Rows, int Vectors, bool Trickles = false, class T>
void multiply_tiles(const Product<T>& product, int64_t first_row, int64_t tiles, int stream = -1) {
  constexpr int64_t lanes = kLanes<T>;
  const int64_t a_step = product.a_step;
  const int64_t b_step = product.b_step;
  const Part last{product.columns - (Vectors - 1) * lanes};

  for (; tiles > 0; --tiles, first_row = opaque(first_row + Rows)) {
    Lookahead::Trickle trickle{};
    if constexpr (Trickles) {
      trickle = product.lookahead->advance_but(stream, product.segments * product.depth);
    } else if (product.lookahead) {
      product.lookahead->advance();
    }
    const T* a[Rows];
    Vector<T> sums[Rows][Vectors];
    GPUOPS_UNROLL
    for (int row = 0; row < Rows; ++row) {
      a[row] = product.a + offset_at(product.a_rows, first_row + row);
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = Vector<T>(0);
      }
    }

    for (int64_t segment = 0; segment < product.segments; ++segment) {
      int64_t a_offset = offset_at(product.a_segments, segment);
      const T* b = product.b + offset_at(product.b_segments, segment);
      int64_t left = product.depth;
      do {
        Vector<T> b_row[Vectors];
        GPUOPS_UNROLL
        for (int vector = 0; vector < Vectors; ++vector) {
          b_row[vector] = load(b + vector * lanes);
        }
        GPUOPS_UNROLL
        for (int row = 0; row < Rows; ++row) {
          GPUOPS_UNROLL
          for (int vector = 0; vector < Vectors; ++vector) {
            const Vector<T> from_a = Arithmetic::read(a[row] + a_offset, vector * lanes);
            sums[row][vector] = Arithmetic::multiply_add(from_a, b_row[vector], sums[row][vector]);
          }
        }
        if constexpr (Trickles) {
          trickle.advance();
        }
        a_offset += a_step;
        b += b_step;
      } while (--left > 0);
    }

    // Added afterwards: if the sums start from it, GCC no longer keeps integer ones in registers.
    if (product.bias) {
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        const Vector<T> bias = load_bias<Vectors>(product.bias, vector, last);
        GPUOPS_UNROLL
        for (int row = 0; row < Rows; ++row) {
          sums[row][vector] += bias;
        }
      }
    }

    const typename Arithmetic::template Writer<Vectors> writer(product);
    const Offsets c_rows = product.c_rows;
    auto* const c = product.c;
    GPUOPS_UNROLL
    for (int row = 0; row < Rows; ++row) {
      writer.write(c + offset_at(c_rows, first_row + row), sums[row]);
    }
  }
}

// With so little depth that all of b fits in registers, the rows go one at a time. The writing of
// one then overlaps the products of the next, which in a tile take turns.
template <class Arithmetic, int Depth, int Vectors, class T>
void multiply_shallow(const Product<T>& given) {
  constexpr int64_t lanes = kLanes<T>;
  const Product<T> product = given;  // A copy, which the stores cannot be thought to change.
  const Part last{product.columns - (Vectors - 1) * lanes};
  int64_t a_offsets[Depth];
  Vector<T> b[Depth][Vectors];
  int64_t segment = 0;
  int64_t k = 0;
  GPUOPS_UNROLL
  for (int index = 0; index < Depth; ++index) {
    a_offsets[index] = opaque(offset_at(product.a_segments, segment) + k * product.a_step);
    const T* row = product.b + offset_at(product.b_segments, segment) + k * product.b_step;
    GPUOPS_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      b[index][vector] = load(row + vector * lanes);
    }
    k = k + 1 < product.depth ? k + 1 : 0;
    segment += k == 0;
  }
  Vector<T> bias[Vectors];
  GPUOPS_UNROLL
  for (int vector = 0; vector < Vectors; ++vector) {
    bias[vector] = load_bias<Vectors>(product.bias, vector, last);
  }

  const typename Arithmetic::template Writer<Vectors> writer(product);
  // A row is written a turn late, by when its sums no longer hold up the processor's queue.
  Vector<T> sums[Vectors] = {};
  for (int64_t row = 0; row < product.rows; ++row) {
    if (row % 8 == 0 && product.lookahead) {
      product.lookahead->advance();
    }
    const T* a = opaque(product.a + offset_at(product.a_rows, row));
    Vector<T> before[Vectors];
    GPUOPS_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      before[vector] = std::exchange(sums[vector], bias[vector]);
    }
    GPUOPS_UNROLL
    for (int index = 0; index < Depth; ++index) {
      GPUOPS_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[vector] = Arithmetic::multiply_add(Arithmetic::read(a + a_offsets[index], 0),
                                                b[index][vector], sums[vector]);
      }
    }
    if (row > 0) [[likely]] {
      writer.write(product.c + offset_at(product.c_rows, row - 1), before);
    }
  }
  if (product.rows > 0) {
    writer.write(product.c + offset_at(product.c_rows, product.rows - 1), sums);
  }
}

// The widest panel takes as many rows as leave registers for b and a. Narrower ones take 8, which
// hides the latency of a multiply-add and still leaves a general register for each row's address.
template <class Arithmetic, int Vectors, class T>
void multiply_panel(const Product<T>& product) {
  if constexpr (Arithmetic::kHasShallowKernels) {
    constexpr int kDeepest = std::min(9, (kRegisters - 8) / Vectors);
    if (const int64_t depth = product.segments * product.depth; depth <= kDeepest) {
      for_each_constant<kDeepest>([&](auto index) {
        if (depth == index() + 1) {
          multiply_shallow<Arithmetic, index() + 1, Vectors>(product);
        }
      });
      return;
    }
  }
  constexpr int kRows = Vectors == kPanelVectors ? Arithmetic::kRowsOfPanel : 8;
  int64_t tiles = product.rows / kRows;
  int64_t rest = product.rows % kRows;
  if (tiles > 0 && rest > 0 && rest + kRows <= 8) {
    --tiles;  // 4 + 4 rows run faster than 6 + 2.
    rest += kRows;
  }
  // Bytes have a quarter of the memory for each product, and need no trickle.
  constexpr bool kMayTrickle = std::is_floating_point_v<T>;
  if (const int stream = kMayTrickle && product.lookahead ? product.lookahead->longest() : -1;
      stream >= 0) {
    multiply_tiles<Arithmetic, kRows, Vectors, kMayTrickle>(product, 0, tiles, stream);
  } else if (tiles > 0) {
    multiply_tiles<Arithmetic, kRows, Vectors>(product, 0, tiles);
  }
  if (rest >= 4) {
    multiply_tiles<Arithmetic, 4, Vectors>(product, product.rows - rest, rest / 4);
  }
  for_each_constant<3>([&](auto index) {
    constexpr int rows = index() + 1;
    if (rest % 4 == rows) {
      multiply_tiles<Arithmetic, rows, Vectors>(product, product.rows - rows, 1);
    }
  });
}

template <class Arithmetic, class T>
void multiply(const Product<T>& product) {
  const int64_t vectors = (product.columns + kLanes<T> - 1) / kLanes<T>;
  for_each_constant<kPanelVectors>([&](auto index) {
    if (vectors == index() + 1) {
      multiply_panel<Arithmetic, index() + 1>(product);
    }
  });
}

// The usual way to read a: one element for all columns.
struct Dense {
  template <class T>
  static GPUOPS_INLINE Vector<T> read(const T* a, int64_t /*column*/) {
    T value;
    std::memcpy(&value, a, sizeof value);  // Words of bytes may lie at any address.
    return Vector<T>(value);
  }
};

}  // namespace gpuops::cpu::GPUOPS_ISA
