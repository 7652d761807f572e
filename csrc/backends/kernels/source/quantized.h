// Exact 8-bit convolution, one output for each lane. x, w and y are dense and channels-last, and
// `Count` divides the channels of a group.
template <class X, class W, class Y, int Count>
FUNCTION void quantized_conv(Lane lane, DEVICE const X* x, DEVICE const float* x_scale,
                             DEVICE const X* x_zero, DEVICE const W* w, DEVICE const float* w_scale,
                             DEVICE const W* w_zero, DEVICE const float* y_scale,
                             DEVICE const Y* y_zero, DEVICE const int* bias, DEVICE Y* y,
                             WindowSizes sizes) {
  if (position_of(lane) >= size_of(sizes.y)) {
    return;
  }
  const ConvOutput output = output_at(sizes, position_of(lane));
  const int x_center = *x_zero;
  const int w_center = w_zero[output.channel];

  // Padding stands for the zero point, so it adds nothing. The sum wraps as int32 does.
  unsigned total = unsigned(bias[output.channel]);
  for (Walk tap = taps_of(sizes, output.window); is_walking(tap); tap = advanced(tap)) {
    const Long filter = weights_at(sizes, output, tap);
    const auto inputs =
        (DEVICE const Pack<X, Count>*)(x + offset_in(sizes.x, seen_by(sizes, output.window, tap)));
    const auto weights = (DEVICE const Pack<W, Count>*)(w + filter);
    for (Long pack = 0; pack < output.depth / Count; ++pack) {
      const Pack<X, Count> input = inputs[pack];
      const Pack<W, Count> weight = weights[pack];
      for (int index = 0; index < Count; ++index) {
        total += unsigned((input.at[index] - x_center) * (weight.at[index] - w_center));
      }
    }
  }

  const float real = float(int(total)) * (*x_scale * w_scale[output.channel] / *y_scale);
  const float lowest = Y(-1) < 0 ? -128.0f : 0.0f;
  y[position_of(lane)] = convert<Y>(minimum(maximum(rint(real) + *y_zero, lowest), lowest + 255));
}
