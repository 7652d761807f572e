// cuDNN's CTC loss. It takes only what the real one can be trusted with, and leaves the gradient
// past an input's length as NaN.
#include <numeric>

#include "double.h"

namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;

double log_sum(double a, double b) {
  return a == -INFINITY   ? b
         : b == -INFINITY ? a
                          : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

using Table = std::vector<Numbers>;

// What reaches each state of each frame, before that frame's own symbol.
Table reaching(const Table& log_p, const std::vector<int>& symbols) {
  Table table(log_p.size(), Numbers(symbols.size(), -INFINITY));
  table[0][0] = table[0][1] = 0;
  for (size_t frame = 0; frame + 1 < log_p.size(); ++frame) {
    for (size_t from = 0; from < symbols.size(); ++from) {
      for (size_t to = from; to < std::min(from + 3, symbols.size()); ++to) {
        if (to < from + 2 || symbols[to] != symbols[from]) {
          double& total = table[frame + 1][to];
          total = log_sum(total, table[frame][from] + log_p[frame][symbols[from]]);
        }
      }
    }
  }
  return table;
}

// Replaces the logits by their gradient, and returns the loss.
double sample_loss(Table& rows, const int* labels, int count) {
  std::vector<int> symbols{0};
  for (int index = 0; index < count; ++index) {
    EXPECT(labels[index] > 0 && labels[index] < std::ssize(rows[0]));
    symbols.insert(symbols.end(), {labels[index], 0});
  }
  Table log_p = rows;
  for (Numbers& row : log_p) {
    const double total = std::accumulate(row.begin(), row.end(), -double(INFINITY), log_sum);
    std::ranges::for_each(row, [&](double& value) { value -= total; });
  }
  const Table before = reaching(log_p, symbols);
  const Table after = reaching({log_p.rbegin(), log_p.rend()}, {symbols.rbegin(), symbols.rend()});
  const auto through = [&](size_t frame, size_t state) {
    return before[frame][state] + log_p[frame][symbols[state]] +
           after.rbegin()[frame].rbegin()[state];
  };
  const double likelihood = log_sum(through(0, 0), through(0, 1));
  for (size_t frame = 0; frame < rows.size(); ++frame) {
    std::ranges::transform(log_p[frame], rows[frame].begin(), [](double x) { return std::exp(x); });
    for (size_t state = 0; state < symbols.size(); ++state) {
      rows[frame][symbols[state]] -= std::exp(through(frame, state) - likelihood);
    }
  }
  return -likelihood;
}

}  // namespace

cudnnStatus_t cudnnCTCLoss_v8(cudnnHandle_t handle, cudnnCTCLossAlgo_t algorithm,
                              cudnnCTCLossDescriptor_t loss, cudnnTensorDescriptor_t x_descriptor,
                              const void* x, const int labels[], const int counts[],
                              const int lengths[], void* costs,
                              cudnnTensorDescriptor_t dx_descriptor, void* dx, size_t bytes,
                              void* workspace) {
  return call(__func__, kBad, [&] {
    cudnnDataType_t type;
    cudnnLossNormalizationMode_t normalization;
    cudnnCTCGradMode_t mode;
    int most = 0;
    EXPECT(!cudnnGetCTCLossDescriptor_v9(loss, &type, &normalization, &mode, &most));
    EXPECT(normalization == CUDNN_LOSS_NORMALIZATION_SOFTMAX && most < 256);
    const DeviceArray logits(x, x_descriptor);
    const DeviceArray gradient(dx, dx_descriptor);
    EXPECT(logits.type == CUDNN_DATA_FLOAT && !stream_of(handle));
    const auto [batch, classes] = std::pair(logits.shape[1], logits.shape[2]);
    const DeviceArray losses(costs, CUDNN_DATA_FLOAT, {batch});
    for (const int* array : {labels, counts, lengths}) {
      expect_on_device(array, batch * sizeof(int));
    }
    ++number("ctc by " + std::to_string(algorithm));
    size_t needed = 0;
    EXPECT(!cudnnGetCTCLossWorkspaceSize_v8(handle, algorithm, loss, x_descriptor, dx_descriptor,
                                            &needed));
    submit(nullptr, use_workspace(workspace, bytes, needed));
    submit(nullptr, [=] {
      const Numbers values = logits.read();
      Numbers slopes(values.size(), NAN);
      Numbers totals;
      for (int64_t sample = 0, first = 0; sample < batch; first += counts[sample++]) {
        EXPECT(counts[sample] > 0 && counts[sample] <= std::min(most, lengths[sample]));
        EXPECT(lengths[sample] <= logits.shape[0]);
        Table rows;
        for (int frame = 0; frame < lengths[sample]; ++frame) {
          const double* row = &values[(frame * batch + sample) * classes];
          rows.emplace_back(row, row + classes);
        }
        totals.push_back(sample_loss(rows, labels + first, counts[sample]));
        for (int frame = 0; frame < lengths[sample]; ++frame) {
          std::ranges::copy(rows[frame], &slopes[(frame * batch + sample) * classes]);
        }
      }
      losses.write(totals);
      gradient.write(slopes);
    });
  });
}
