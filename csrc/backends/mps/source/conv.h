// Forward convolution, one output for each lane. x, w and y are dense and channels-last.
FUNCTION void direct_conv(Lane lane, DEVICE const float* x, DEVICE const float* w,
                          DEVICE const float* bias, DEVICE float* y, WindowSizes sizes) {
  if (position_of(lane) >= size_of(sizes.y)) {
    return;
  }
  const ConvOutput output = output_at(sizes, position_of(lane));

  // The sums that come here are long, and lose fewer digits when they are added up in parts.
  const int part_size = 512;
  float total = bias[output.channel];
  float part = 0;
  int terms = 0;
  for (Walk tap = taps_of(sizes, output.window); is_walking(tap); tap = advanced(tap)) {
    const Long filter = weights_at(sizes, output, tap);
    DEVICE const float* inputs = x + offset_in(sizes.x, seen_by(sizes, output.window, tap));
    for (Long index = 0; index < output.depth; ++index) {
      part += inputs[index] * w[filter + index];
      if (++terms == part_size) {
        total += part;
        part = 0;
        terms = 0;
      }
    }
  }
  y[position_of(lane)] = total + part;
}
