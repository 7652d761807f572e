// Forward convolution, one output for each lane. x, w and y are dense and channels-last.
FUNCTION void direct_conv(Lane lane, DEVICE const float* x, DEVICE const float* w,
                          DEVICE const float* bias, DEVICE float* y, WindowSizes sizes) {
  if (position_of(lane) >= size_of(sizes.y)) {
    return;
  }
  Index window = index_in(sizes.y, position_of(lane));
  const Long channel = window.at[1];
  const Long depth = sizes.x.shape[1] / sizes.groups;
  window.at[1] = channel / (sizes.y.shape[1] / sizes.groups) * depth;

  // The sums that come here are long, and lose fewer digits when they are added up in parts.
  const int part_size = 512;
  float total = bias[channel];
  float part = 0;
  int terms = 0;
  for (Walk tap = taps_of(sizes, window); is_walking(tap); tap = advanced(tap)) {
    Long filter = channel;
    for (int axis = 0; axis < 3; ++axis) {
      filter = filter * sizes.taps[axis] + tap.at[axis];
    }
    DEVICE const float* inputs = x + offset_in(sizes.x, seen_by(sizes, window, tap));
    for (Long index = 0; index < depth; ++index) {
      part += inputs[index] * w[filter * depth + index];
      if (++terms == part_size) {
        total += part;
        part = 0;
        terms = 0;
      }
    }
  }
  y[position_of(lane)] = total + part;
}
