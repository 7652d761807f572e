// CTC from primitives, in log space.
//
// A target of S labels has 2 S + 1 states: a blank before each label and after the last. Each frame
// is shifted so that its best state is 0, which keeps float32 accurate over long inputs.
#include <limits>

#include "ops/ctc.h"
#include "ops/elementwise.h"
#include "ops/index.h"
#include "ops/reduce.h"
#include "ops/scan.h"
#include "ops/shape.h"
#include "ops/softmax.h"

namespace gpuops::ops {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// A maximum that is safe to subtract.
Array finite(const Array& largest) {
  return pick(equal(largest, kNever), 0, largest);
}

Array log_sum(const Array& x, int axis) {
  const Array largest = finite(max(x, Dims{axis}, true));
  return largest + log(sum(exp(x - largest), Dims{axis}, true));
}

// Moves (N, states) along the states, and lets `fill` in behind.
Array shifted(const Array& x, int64_t by, const Term& fill) {
  const Array padded = pad(x, {0, 2}, {0, 2}, fill.array);
  return slice(padded, 1, 2 - by, x.shape(1));
}

// The class of each state, as (N, states).
Array state_classes(const Array& labels, int64_t blank) {
  const Region odd = Region::whole(labels.shape()).along(1, 1, labels.shape(1), 2);
  return embed(labels, odd, {labels.shape(0), 2 * labels.shape(1) + 1}, Term(blank).array);
}

// Walks the lattice in `direction`, from one state that precedes the first frame. Returns the last
// frame's states, the sum of the shifts, and for each frame what reaches its states, before their
// own emission.
Arrays walk(const Array& start, const Array& classes, const Array& emissions,
            const Array& is_active, int64_t direction) {
  const DType dtype = emissions.dtype();
  const Array may_skip = not_equal(classes, shifted(classes, 2 * direction, -1));
  const Arrays carries{pick(start, scalar(0.0, dtype), kNever),
                       zeros({dtype, {start.shape(0), 1}})};
  return scan(
      carries, {emissions, is_active}, direction < 0, [&](const Arrays& carry, const Arrays& rows) {
        const Array& states = carry[0];
        const Array skipped = pick(may_skip, shifted(states, 2 * direction, kNever), kNever);
        const Array reaching =
            row(log_sum(stack({states, shifted(states, direction, kNever), skipped}), 0), 0);
        const Array next = reaching + rows[0];
        const Array shift = finite(max(next, Dims{1}, true));
        return Arrays{pick(rows[1], next - shift, states),
                      pick(rows[1], carry[1] + shift, carry[1]), reaching};
      });
}

}  // namespace

std::optional<Arrays> Ctc::lower(const Arrays& inputs) const {
  const int64_t frames = inputs[Logits].shape(0);
  const int64_t batch = inputs[Logits].shape(1);
  const int64_t class_count = inputs[Logits].shape(2);
  const Array is_active = iota({frames, 1, 1}) < reshape(inputs[InputLengths], {batch, 1});
  const Array log_p = log_softmax(pick(is_active, inputs[Logits], 0), 2);

  const Array classes = state_classes(inputs[Labels], blank);
  const Array state = iota({classes.shape(1)});
  const Array last = reshape(inputs[TargetLengths], {batch, 1}) * 2;
  const Array columns = reshape(classes + iota({batch, 1}) * class_count, {-1});
  const Array gathered = gather(reshape(log_p, {frames, -1}), columns, 1);
  const Array emissions =
      pick(state <= last, reshape(gathered, join({frames}, classes.shape())), kNever);

  const Arrays forward =
      walk(broadcast_to(equal(state, 0), classes.shape()), classes, emissions, is_active, 1);
  const Array is_final = both(last - 1 <= state, state <= last);
  const Array log_likelihood = log_sum(pick(is_final, forward[0], kNever), 1) + forward[1];
  const Array losses = reshape(0 - log_likelihood, {batch});
  if (!with_gradient) {
    return Arrays{losses};
  }

  const Arrays backward = walk(equal(state, last), classes, emissions, is_active, -1);
  const Array occupancy = softmax(forward[2] + emissions + backward[2], 2);
  const Array by_class = scatter(reshape(occupancy, {frames, -1}), columns, 1, batch * class_count);
  const Array counts = both(is_active, not_equal(log_likelihood, kNever));
  const Array p = exp(log_p);
  const Array difference = p - reshape(by_class, log_p.shape());
  // A confident class's term is a difference of two numbers near 1. Each frame's terms sum to 0,
  // and the others, being small, are exact enough to mend it.
  return Arrays{losses, pick(counts, difference - p * sum(difference, Dims{2}, true), 0)};
}

}  // namespace gpuops::ops
