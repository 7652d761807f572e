// Moving elements: strided copies, transposition and conversion between types.
#include "backends/cpu/simd/vector.h"
#include "core/element.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

template <class Batch>
GPUOPS_INLINE void interleave(Batch a, Batch b, Batch& low, Batch& high) {
#if XSIMD_WITH_AVX512BW
  // One instruction each, where xsimd's zip takes five.
  if constexpr (std::is_same_v<Batch, Vector<uint32_t>>) {
    const Batch index(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    low = _mm512_permutex2var_epi32(a, index, b);
    high = _mm512_permutex2var_epi32(a, index + 8u, b);
    return;
  } else if constexpr (std::is_same_v<Batch, Vector<uint64_t>>) {
    const Batch index(0, 8, 1, 9, 2, 10, 3, 11);
    low = _mm512_permutex2var_epi64(a, index, b);
    high = _mm512_permutex2var_epi64(a, index + uint64_t{4}, b);
    return;
  }
#endif
  low = xsimd::zip_lo(a, b);
  high = xsimd::zip_hi(a, b);
}

// log2(Size) perfect shuffles transpose a square.
template <class Batch, int Size>
GPUOPS_INLINE void transpose(Batch (&rows)[Size]) {
  GPUOPS_UNROLL
  for (int round = 1; round < Size; round *= 2) {
    Batch next[Size];
    GPUOPS_UNROLL
    for (int row = 0; row < Size / 2; ++row) {
      interleave(rows[row], rows[row + Size / 2], next[2 * row], next[2 * row + 1]);
    }
    GPUOPS_UNROLL
    for (int row = 0; row < Size; ++row) {
      rows[row] = next[row];
    }
  }
}

template <class T>
struct Tile {
  const T* source;
  int64_t source_row;
  int64_t source_column;
  T* destination;
  int64_t destination_row;
  int64_t destination_column;
  int64_t rows;
  int64_t columns;

  Tile from(int64_t row, int64_t column, int64_t size) const {
    Tile part = *this;
    part.source += row * source_row + column * source_column;
    part.destination += row * destination_row + column * destination_column;
    part.rows = smaller(size, rows - row);
    part.columns = smaller(size, columns - column);
    return part;
  }

  Tile transposed() const {
    return {source,          source_column, source_row, destination, destination_column,
            destination_row, columns,       rows};
  }
};

// For strides that no vector load or store can follow.
template <class T>
void copy_scattered(Tile<T> tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* source = tile.source + row * tile.source_row;
    T* destination = tile.destination + row * tile.destination_row;
    for (int64_t column = 0; column < tile.columns; ++column) {
      std::memcpy(destination + column * tile.destination_column,
                  source + column * tile.source_column, sizeof(T));
    }
  }
}

template <class T>
void copy_rows(Tile<T> tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* source = tile.source + row * tile.source_row;
    T* destination = tile.destination + row * tile.destination_row;
    if constexpr (sizeof(T) >= 4) {
      for_each_vector<T>(tile.columns, [&](int64_t index, auto access) {
        access.store(destination + index, access.load(source + index));
      });
    } else {
      std::memcpy(destination, source, static_cast<size_t>(tile.columns) * sizeof(T));
    }
  }
}

// The compiler vectorises this.
template <class T>
void copy_every_other(Tile<T> tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* __restrict source = tile.source + row * tile.source_row;
    T* __restrict destination = tile.destination + row * tile.destination_row;
    for (int64_t column = 0; column < tile.columns; ++column) {
      std::memcpy(destination + column, source + 2 * column, sizeof(T));
    }
  }
}

template <class T>
void fill_rows(Tile<T> tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    T value;
    std::memcpy(&value, tile.source + row * tile.source_row, sizeof value);
    T* destination = tile.destination + row * tile.destination_row;
    if constexpr (sizeof(T) >= 4) {
      for_each_vector<T>(tile.columns, [&](int64_t index, auto access) {
        access.store(destination + index, Vector<T>(value));
      });
    } else {
      for (int64_t column = 0; column < tile.columns; ++column) {
        destination[column] = value;
      }
    }
  }
}

// The source's columns and the destination's rows are contiguous.
template <class T>
void copy_transposed(Tile<T> tile) {
  // Squares of small elements would not fit in the registers at full width.
  using Batch = xsimd::batch<T, std::conditional_t<sizeof(T) >= 4, Arch, NarrowArch>>;
  constexpr int kSize = Batch::size;
  for (int64_t row = 0; row < tile.rows; row += kSize) {
    for (int64_t column = 0; column < tile.columns; column += kSize) {
      const Tile<T> part = tile.from(row, column, kSize);
      Batch square[kSize];
      if (part.rows == kSize && part.columns == kSize) {
        GPUOPS_UNROLL
        for (int index = 0; index < kSize; ++index) {
          square[index] = Batch::load_unaligned(part.source + index * part.source_column);
        }
        transpose(square);
        GPUOPS_UNROLL
        for (int index = 0; index < kSize; ++index) {
          square[index].store_unaligned(part.destination + index * part.destination_row);
        }
      } else if constexpr (sizeof(T) >= 4 && sizeof(Batch) > 16) {
        GPUOPS_UNROLL
        for (int index = 0; index < kSize; ++index) {
          const T* source = part.source + smaller(index, part.columns - 1) * part.source_column;
          square[index] = Part{part.rows}.load(source);
        }
        transpose(square);
        GPUOPS_UNROLL
        for (int index = 0; index < kSize; ++index) {
          T* const destination = part.destination + index * part.destination_row;
          // Short rows that lie end to end go as whole vectors, whose excess the next write over.
          if (tile.destination_row == part.columns &&
              (tile.rows - row - index) * part.columns >= kSize) {
            square[index].store_unaligned(destination);
          } else if (index < part.rows) {
            Part{part.columns}.store(destination, square[index]);
          }
        }
      } else {
        copy_scattered(part.rows > part.columns ? part.transposed() : part);
      }
    }
  }
}

template <class T>
void copy(const TileCopy& job) {
  Tile<T> tile{static_cast<const T*>(job.source),
               job.source_row,
               job.source_column,
               static_cast<T*>(job.destination),
               job.destination_row,
               job.destination_column,
               job.rows,
               job.columns};
  if (tile.destination_row == 1 && tile.rows > 1 &&
      (tile.destination_column != 1 || tile.columns == 1)) {
    tile = tile.transposed();
  }
  if (tile.destination_column != 1) {
    copy_scattered(tile);
  } else if (tile.source_column == 1) {
    copy_rows(tile);
  } else if (tile.source_column == 0) {
    fill_rows(tile);
  } else if (tile.source_row == 1 && tile.rows > 2) {
    copy_transposed(tile);
  } else if (tile.source_column == 2) {
    copy_every_other(tile);
  } else {
    copy_scattered(tile);
  }
}

// Converts as many whole vectors as the processor has an instruction for, and returns how far it
// got.
template <class From, class To>
int64_t convert_vectors(const From*, To*, int64_t) {
  return 0;
}

#if XSIMD_WITH_AVX2
int64_t convert_vectors(const Float16* source, float* destination, int64_t count) {
  for (int64_t index = 0; index + 8 <= count; index += 8) {
    _mm256_storeu_ps(
        destination + index,
        _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source + index))));
  }
  return count / 8 * 8;
}

int64_t convert_vectors(const float* source, Float16* destination, int64_t count) {
  for (int64_t index = 0; index + 8 <= count; index += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(destination + index),
                     _mm256_cvtps_ph(_mm256_loadu_ps(source + index), _MM_FROUND_TO_NEAREST_INT));
  }
  return count / 8 * 8;
}

// What int32 cannot hold converts to its lowest value, whose last byte is right except at the top.
template <class Byte>
  requires(std::is_integral_v<Byte> && sizeof(Byte) == 1)
int64_t convert_vectors(const float* source, Byte* destination, int64_t count) {
  for (int64_t index = 0; index + 32 <= count; index += 32) {
    const auto bytes = [&](int part) {
      const __m256 real = _mm256_loadu_ps(source + index + 8 * part);
      const __m256i is_above =
          _mm256_castps_si256(_mm256_cmp_ps(real, _mm256_set1_ps(0x1p31f), _CMP_GE_OQ));
      return _mm256_and_si256(_mm256_or_si256(_mm256_cvttps_epi32(real), is_above),
                              _mm256_set1_epi32(0xff));
    };
    const __m256i packed = _mm256_packus_epi16(_mm256_packs_epi32(bytes(0), bytes(1)),
                                               _mm256_packs_epi32(bytes(2), bytes(3)));
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(destination + index),
        _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
  return count / 32 * 32;
}
#endif

// The compiler vectorises this loop.
template <class From, class To>
void convert(const void* from, void* to, int64_t count) {
  const From* __restrict source = static_cast<const From*>(from);
  To* __restrict destination = static_cast<To*>(to);
  for (int64_t index = convert_vectors(source, destination, count); index < count; ++index) {
    destination[index] = convert_element<To>(source[index]);
  }
}

}  // namespace

void add_copy(Kernels& kernels) {
  kernels.copy[0] = copy<uint8_t>;
  kernels.copy[1] = copy<uint16_t>;
  kernels.copy[2] = copy<uint32_t>;
  kernels.copy[3] = copy<uint64_t>;
  for (int from = 0; from < kDTypeCount; ++from) {
    for (int to = 0; to < kDTypeCount; ++to) {
      visit_dtype(static_cast<DType>(from), [&]<class From>(From) {
        visit_dtype(static_cast<DType>(to),
                    [&]<class To>(To) { kernels.convert[from][to] = convert<From, To>; });
      });
    }
  }
}

}  // namespace gpuops::cpu::GPUOPS_ISA
