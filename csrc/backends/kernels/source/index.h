// Counting, gathering, scattering and transposing.

template <class T>
FUNCTION void iota(Lane lane, DEVICE T* y, IndexSizes sizes) {
  if (position_of(lane) < sizes.count) {
    y[position_of(lane)] = position_of(lane);
  }
}

template <class T>
FUNCTION void gather(Lane lane, DEVICE const T* x, DEVICE const Long* indices, DEVICE T* y,
                     IndexSizes sizes) {
  const Long position = position_of(lane);
  const Long slice = position / sizes.inner;
  if (slice < sizes.outer * sizes.count) {
    const Long from = slice / sizes.count * sizes.length + indices[slice % sizes.count];
    y[position] = x[from * sizes.inner + position % sizes.inner];
  }
}

// Each lane owns a range of one column of y and adds into it in the order of the indices, so
// repeated indices neither race nor round differently from run to run.
template <class T>
FUNCTION void scatter(Lane lane, DEVICE const T* slices, DEVICE const Long* indices, DEVICE T* y,
                      IndexSizes sizes) {
  const Long column = position_of(lane) % sizes.inner;
  const Long outer = position_of(lane) / sizes.inner % sizes.outer;
  const Long first = position_of(lane) / sizes.inner / sizes.outer * sizes.range;
  const Long end = minimum(first + sizes.range, sizes.length);
  if (first >= end) {
    return;
  }
  slices += outer * sizes.count * sizes.inner + column;
  y += outer * sizes.length * sizes.inner + column;
  for (Long row = first; row < end; ++row) {
    y[row * sizes.inner] = 0;
  }
  for (Long index = 0; index < sizes.count; ++index) {
    const Long row = indices[index];
    if (row >= first && row < end) {
      y[row * sizes.inner] += slices[index * sizes.inner];
    }
  }
}

// Row-major (any, rows, columns) to (any, columns, rows). A tile passes through scratch memory, so
// that neighbouring lanes both read and write neighbouring elements.
template <class T>
FUNCTION void transpose(Lane lane, DEVICE const T* x, DEVICE T* y, TransposeSizes sizes) {
  SHARED T* tile = (SHARED T*)lane.scratch;
  const int pitch = kTransposeTile + 1;  // Odd, so that a column lies in all banks.
  const Long across = steps_over(sizes.columns, kTransposeTile);
  const Long down = steps_over(sizes.rows, kTransposeTile);
  const Long left = lane.block % across * kTransposeTile;
  const Long top = lane.block / across % down * kTransposeTile;
  const Long matrix = lane.block / across / down * sizes.rows * sizes.columns;
  const int fast = lane.index % kTransposeTile;
  const int step = kLanes / int(kTransposeTile);
  for (int slow = lane.index / kTransposeTile; slow < kTransposeTile; slow += step) {
    if (top + slow < sizes.rows && left + fast < sizes.columns) {
      tile[slow * pitch + fast] = x[matrix + (top + slow) * sizes.columns + left + fast];
    }
  }
  barrier();
  for (int slow = lane.index / kTransposeTile; slow < kTransposeTile; slow += step) {
    if (top + fast < sizes.rows && left + slow < sizes.columns) {
      y[matrix + (left + slow) * sizes.rows + top + fast] = tile[fast * pitch + slow];
    }
  }
}
