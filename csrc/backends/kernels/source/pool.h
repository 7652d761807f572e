// Max pooling. All arrays are dense; dx is laid out as x, and dy as y.

template <class T>
FUNCTION void max_pool(Lane lane, DEVICE const T* x, DEVICE T* y, WindowSizes sizes) {
  if (position_of(lane) >= size_of(sizes.y)) {
    return;
  }
  const Index window = index_in(sizes.y, position_of(lane));
  Walk tap = taps_of(sizes, window);
  auto best = widen(x[offset_in(sizes.x, seen_by(sizes, window, tap))]);
  for (tap = advanced(tap); is_walking(tap); tap = advanced(tap)) {
    best = maximum(best, widen(x[offset_in(sizes.x, seen_by(sizes, window, tap))]));
  }
  y[position_of(lane)] = convert<T>(best);
}

// The windows that see an element of x. Pooling has no dilation.
FUNCTION Walk windows_over(WindowSizes sizes, Index x) {
  Walk walk;
  for (int axis = 0; axis < 3; ++axis) {
    const Long padded = x.at[2 + axis] + sizes.before[axis];
    walk.at[axis] = walk.first[axis] =
        steps_over(padded + 1 - sizes.taps[axis], sizes.stride[axis]);
    walk.end[axis] = minimum(padded / sizes.stride[axis] + 1, sizes.y.shape[2 + axis]);
  }
  return walk;
}

template <class T>
FUNCTION bool wins(T value, T best) {
  return widen(value) == widen(best) || is_nan(widen(value));
}

// Each element of x collects from the windows in which it is the first to hold the maximum.
template <class T>
FUNCTION void max_pool_grad(Lane lane, DEVICE const T* x, DEVICE const T* y, DEVICE const T* dy,
                            DEVICE T* dx, WindowSizes sizes) {
  const Long own = position_of(lane);
  if (own >= size_of(sizes.x)) {
    return;
  }
  Index window = index_in(sizes.x, own);
  auto total = widen(convert<T>(0.0f));
  for (Walk walk = windows_over(sizes, window); is_walking(walk); walk = advanced(walk)) {
    for (int axis = 0; axis < 3; ++axis) {
      window.at[2 + axis] = walk.at[axis];
    }
    const Long result = offset_in(sizes.y, window);
    if (!wins(x[own], y[result])) {
      continue;
    }
    Walk tap = taps_of(sizes, window);
    while (!wins(x[offset_in(sizes.x, seen_by(sizes, window, tap))], y[result])) {
      tap = advanced(tap);
    }
    if (offset_in(sizes.x, seen_by(sizes, window, tap)) == own) {
      total += widen(dy[result]);
    }
  }
  dx[own] = convert<T>(total);
}
