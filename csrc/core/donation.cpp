#include "core/donation.h"

#include "core/backend.h"

namespace gpuops {

void accept_donations(Tensors& inputs, std::span<const size_t> offered) {
  const auto is_on_host = [](const Tensor& input) { return &input.device() == &host(); };
  if (offered.empty() || !std::ranges::all_of(inputs, is_on_host)) {
    return;
  }
  for (size_t index : offered) {
    Tensor& input = inputs.at(index);
    input.is_donated = !input.is_read_only() && input.is_dense(input.order());
  }

  struct Span {
    uintptr_t begin;
    uintptr_t end;
    Tensor* input;
  };
  std::vector<Span> spans;
  for (Tensor& input : inputs) {
    const auto [first, count] = input.extent();
    const uintptr_t begin = reinterpret_cast<uintptr_t>(input.data()) + first;
    spans.push_back({begin, begin + count, &input});
  }
  std::ranges::sort(spans, {}, &Span::begin);
  const Span* farthest = nullptr;
  for (const Span& span : spans) {
    if (farthest && span.begin < farthest->end) {
      span.input->is_donated = farthest->input->is_donated = false;
    }
    farthest = !farthest || span.end > farthest->end ? &span : farthest;
  }
}

}  // namespace gpuops
