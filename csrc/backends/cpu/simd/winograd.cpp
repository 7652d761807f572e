// The transforms of Winograd's minimal filtering, with vectors along the channels.
//
//   y = At [(G w Gt) * (Bt x B)] A        dw = Gt [(A dy At) * (Bt x B)] G
//
// The matrices come from the Cook-Toom construction at compile time. Its points are 0, pairs of
// opposite sign, and infinity; each pair shares its even and odd sums, which halves the work.
#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

constexpr int kMostPoints = 8;

// One row for each point: 0, then +p and -p for each pair, then infinity.
struct Matrix {
  int rows;
  int columns;
  double at[kMostPoints][kMostPoints] = {};
};

// With 6 points, these pairs round about half as badly as the usual 1 and 2.
constexpr double point(int points, int index) {
  constexpr double pairs[3][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};
  return index == 0 ? 0 : pairs[points / 2 - 2][(index - 1) / 2] * (index % 2 ? 1 : -1);
}

// A, or G if `scaled`.
constexpr Matrix powers(int points, int columns, bool scaled) {
  Matrix matrix{points, columns};
  for (int row = 0; row < points - 1; ++row) {
    double value = 1;
    for (int other = 0; scaled && other < points - 1; ++other) {
      value /= other == row ? 1 : point(points, row) - point(points, other);
    }
    for (int column = 0; column < columns; ++column, value *= point(points, row)) {
      matrix.at[row][column] = value;
    }
  }
  matrix.at[points - 1][columns - 1] = 1;
  return matrix;
}

// Bt. Each row holds the polynomial whose roots are all the other finite points.
constexpr Matrix polynomials(int points) {
  Matrix matrix{points, points};
  for (int row = 0; row < points; ++row) {
    double* coefficients = matrix.at[row];
    coefficients[0] = 1;
    for (int other = 0; other < points - 1; ++other) {
      for (int power = points - 1; other != row && power >= 0; --power) {
        coefficients[power] =
            (power ? coefficients[power - 1] : 0) - point(points, other) * coefficients[power];
      }
    }
  }
  return matrix;
}

template <int Shape>
struct Matrices {
  static constexpr WinogradShape kShape = kWinogradShapes[Shape];
  static constexpr Matrix kInput = polynomials(kShape.points());
  static constexpr Matrix kWeights = powers(kShape.points(), kShape.taps, true);
  static constexpr Matrix kOutput = powers(kShape.points(), kShape.outputs, false);
};

// A sum of multiples. The factors are constants after unrolling, so zeros and ones cost nothing.
template <class T>
struct Sum {
  Vector<T> value = Vector<T>(0);
  bool is_empty = true;

  GPUOPS_INLINE void add(double factor, Vector<T> term) {
    if (factor == 1) {
      value = is_empty ? term : value + term;
    } else if (factor != 0) {
      const Vector<T> scale(static_cast<T>(factor));
      value = is_empty ? scale * term : xsimd::fma(scale, term, value);
    }
    is_empty = is_empty && factor == 0;
  }
};

// out = M in.
template <const Matrix& M, class T>
GPUOPS_INLINE void expand(const Vector<T>* in, Vector<T>* out) {
  Sum<T> at_zero;
  Sum<T> at_infinity;
  GPUOPS_UNROLL
  for (int column = M.columns - 1; column >= 0; --column) {
    at_zero.add(M.at[0][column], in[column]);
    at_infinity.add(M.at[M.rows - 1][column], in[column]);
  }
  out[0] = at_zero.value;
  out[M.rows - 1] = at_infinity.value;
  GPUOPS_UNROLL
  for (int row = 1; row < M.rows - 1; row += 2) {
    Sum<T> by_parity[2];
    GPUOPS_UNROLL
    for (int column = M.columns - 1; column >= 0; --column) {
      by_parity[column % 2].add(M.at[row][column], in[column]);
    }
    out[row] = by_parity[0].value + by_parity[1].value;
    out[row + 1] = by_parity[0].value - by_parity[1].value;
  }
}

// out = Mt in.
template <const Matrix& M, class T>
GPUOPS_INLINE void contract(const Vector<T>* in, Vector<T>* out) {
  GPUOPS_UNROLL
  for (int column = 0; column < M.columns; ++column) {
    Sum<T> sum;
    sum.add(M.at[0][column], in[0]);
    sum.add(M.rows > 1 ? M.at[M.rows - 1][column] : 0, in[M.rows - 1]);
    GPUOPS_UNROLL
    for (int row = 1; row < M.rows - 1; row += 2) {
      sum.add(M.at[row][column], column % 2 ? in[row] - in[row + 1] : in[row] + in[row + 1]);
    }
    out[column] = sum.value;
  }
}

// Leaves the rows of a tile as they are, for a transform along one axis.
constexpr Matrix kIdentity{1, 1, {{1}}};

// Rows go through R, and columns through M.
template <const Matrix& R, const Matrix& M, bool Clipped, class T, class Access>
GPUOPS_INLINE void enter_vector(const WinogradTile<T>& tile, int64_t channel, Access access) {
  Vector<T> half[R.columns][M.rows];
  GPUOPS_UNROLL
  for (int row = 0; row < R.columns; ++row) {
    const bool row_exists = row >= tile.first_row && row < tile.end_row;
    const int64_t start = channel + (row - tile.first_row) * tile.row_stride;
    Vector<T> line[M.columns];
    GPUOPS_UNROLL
    for (int column = 0; column < M.columns; ++column) {
      const bool exists =
          !Clipped || (row_exists && column >= tile.first_column && column < tile.end_column);
      const int64_t offset = start + (column - tile.first_column) * tile.column_stride;
      line[column] = exists ? access.load(tile.spatial + offset) : Vector<T>(0);
    }
    expand<M>(line, half[row]);
  }
  T* destination = tile.transformed + channel;
  GPUOPS_UNROLL
  for (int column = 0; column < M.rows; ++column) {
    Vector<T> line[R.columns];
    Vector<T> result[R.rows];
    GPUOPS_UNROLL
    for (int row = 0; row < R.columns; ++row) {
      line[row] = half[row][column];
    }
    expand<R>(line, result);
    GPUOPS_UNROLL
    for (int row = 0; row < R.rows; ++row, destination += tile.point_stride) {
      store(destination, result[row]);
    }
  }
}

template <const Matrix& R, const Matrix& M, class T>
void enter(const WinogradTile<T>& job) {
  const WinogradTile<T> tile = job;  // A copy, which the stores cannot be thought to change.
  const bool is_whole = tile.end_row - tile.first_row == R.columns &&
                        tile.end_column - tile.first_column == M.columns;
  int64_t channel = 0;
  for (; is_whole && channel + kLanes<T> <= tile.channels; channel += kLanes<T>) {
    enter_vector<R, M, false>(tile, channel, Whole());
  }
  for (; channel < tile.channels; channel += kLanes<T>) {
    enter_vector<R, M, true>(tile, channel, Part{smaller(kLanes<T>, tile.channels - channel)});
  }
}

template <const Matrix& R, const Matrix& M, class T>
GPUOPS_FLATTEN bool leave(const WinogradTile<T>& job) {
  const WinogradTile<T> tile = job;
  Vector<T> poison(0);  // Stays 0 unless it meets an infinity or NaN.
  for_each_vector<T>(tile.channels, [&](int64_t channel, auto access) {
    Vector<T> half[M.rows][R.columns];
    const T* source = tile.transformed + channel;
    GPUOPS_UNROLL
    for (int column = 0; column < M.rows; ++column) {
      Vector<T> line[R.rows];
      GPUOPS_UNROLL
      for (int row = 0; row < R.rows; ++row, source += tile.point_stride) {
        line[row] = load(source);
      }
      contract<R>(line, half[column]);
    }
    const Vector<T> bias = tile.bias ? access.load(tile.bias + channel) : Vector<T>(0);
    GPUOPS_UNROLL
    for (int row = 0; row < R.columns; ++row) {
      Vector<T> line[M.rows];
      Vector<T> result[M.columns];
      GPUOPS_UNROLL
      for (int column = 0; column < M.rows; ++column) {
        line[column] = half[column][row];
      }
      contract<M>(line, result);
      Vector<T> total(0);
      GPUOPS_UNROLL
      for (int column = 0; column < M.columns; ++column) {
        if (row < tile.end_row && column < tile.end_column) {
          T* cell = tile.spatial + row * tile.row_stride + column * tile.column_stride + channel;
          access.store(cell, result[column] + (tile.accumulate ? access.load(cell) : bias));
          total += result[column];
        }
      }
      poison = xsimd::fma(or_else(access, total, Vector<T>(0)), Vector<T>(0), poison);
    }
  });
  return xsimd::all(poison == poison);
}

template <class T>
void add(FloatKernels<T>& kernels) {
  for_each_constant<kWinogradShapeCount>([&](auto shape) {
    using M = Matrices<shape()>;
    kernels.winograd[0][shape()] = {
        enter<kIdentity, M::kInput, T>, enter<kIdentity, M::kWeights, T>,
        enter<kIdentity, M::kOutput, T>, leave<kIdentity, M::kOutput, T>,
        leave<kIdentity, M::kWeights, T>};
    kernels.winograd[1][shape()] = {
        enter<M::kInput, M::kInput, T>, enter<M::kWeights, M::kWeights, T>,
        enter<M::kOutput, M::kOutput, T>, leave<M::kOutput, M::kOutput, T>,
        leave<M::kWeights, M::kWeights, T>};
  });
}

}  // namespace

void add_winograd(Kernels& kernels) {
  add(kernels.float32);
  add(kernels.float64);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
