#include "backends/cpu/bands/bands.h"

#include "backends/cpu/conv/choice.h"
#include "backends/cpu/conv/filter.h"
#include "backends/cpu/images.h"

namespace gpuops::cpu {

Bands::Bands(const ops::Conv& op, int64_t element_bytes) {
  const Sweep sweep = forward_sweep(op.window, op.x_shape, op.y_shape());
  const auto& [batch, depth, height, width] = sweep.axes;
  is_pointwise = sweep.is_pointwise() && op.groups == 1;
  x = {op.x_shape[1], op.x_shape.product() / op.x_shape[1], width.inputs, height.inputs};
  y = {op.w_shape[0], sweep.pixels(), width.outputs, height.outputs};
  if (is_pointwise) {
    constexpr int64_t kLineBytes = 48 << 10;  // Of both images.
    constexpr int64_t kTileRows = 24;         // A multiple of every tile height.
    const int64_t tiles = kLineBytes / element_bytes / (x.channels + y.channels) / kTileRows;
    x.length = y.length = std::max<int64_t>(tiles, 2) * kTileRows;
    per_sample = x.per_sample = y.per_sample = ceil_div(y.pixels, y.length);
    return;
  }
  samples = batch.outputs;
  per_sample = std::max(height.outputs, ceil_div(height.inputs, height.stride));
  reach = height.window(1);
  x.per_band = height.stride;
  x.lead = std::max<int64_t>(reach - height.before - height.stride, 0);
  y.lead = ceil_div(height.before, height.stride);
}

Range Bands::lines_of(const Lines& image, int64_t band) const {
  const auto line = [&](int64_t row) {
    return band / per_sample * image.per_sample + std::min(row * image.per_band, image.per_sample);
  };
  return {line(band % per_sample), line(band % per_sample + 1)};
}

bool suits_bands(const Graph& graph, const Node& node) {
  const auto* op = node.as<ops::Conv>();
  if (!op || !node.algorithm.empty() || op->window.rank() > 2 ||
      std::max(op->x_shape.product(), op->y_shape().product()) < kLargeImage ||
      std::min(op->x_shape[1], op->w_shape[0]) < kFewestChannels) {
    return false;
  }
  const int64_t element_bytes = size_of(graph.types[node.inputs[0]].dtype);
  const Bands bands(*op, element_bytes);
  const int64_t line = std::max(bands.x.size(), bands.y.size());
  constexpr int64_t kShortestLine = 1024;  // In elements. It has to pay for the start of each part.
  // Each thread keeps all weights in its cache, beside the lines that it reads.
  constexpr int64_t kMostWeightBytes = 256 << 10;
  constexpr int64_t kMostLineBytes = 1 << 20;
  constexpr int64_t kFewestBandsOfThread = 8;
  if (line < kShortestLine || bands.reach * line * element_bytes > kMostLineBytes ||
      bands.y.length > kPixelsPerPart || op->w_shape.product() * element_bytes > kMostWeightBytes ||
      bands.count() < kFewestBandsOfThread * thread_count()) {
    return false;
  }
  if (bands.is_pointwise) {
    return choose_algorithm(host(), graph, node).algorithm == "implicit_gemm";
  }
  const ConvProblem problem(*op);
  return choose_algorithm(host(), graph, node).algorithm == "sliding" &&
         (!problem.is_data || problem.pixels_written() == bands.x.pixels);
}

}  // namespace gpuops::cpu
