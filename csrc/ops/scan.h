// The loop primitive, which keeps the size of a plan independent of sequence length.
#pragma once

#include <functional>

#include "core/dispatch.h"

namespace gpuops::ops {

// Runs `body` once for each index along the first axis of the sequences.
//
// The node's inputs are the carries, the sequences, and then arrays that stay the same. The body
// takes the same with one row of each sequence, and returns the next carries and then one row of
// each result. The node returns the last carries and then the stacked results.
struct Scan final : Op {
  Scan(Graph body, size_t carries, size_t sequences, bool reverse)
      : body(std::move(body)), carries(carries), sequences(sequences), reverse(reverse) {}
  std::string_view name() const override { return "scan"; }
  bool computes() const override { return false; }

  Graph body;
  size_t carries;
  size_t sequences;
  bool reverse;
};

using ScanBody = std::function<Arrays(const Arrays& carries, const Arrays& rows)>;

// For lowerings only: a Scan has neither a plan key nor a gradient.
Arrays scan(const Arrays& carries, const Arrays& sequences, bool reverse, const ScanBody& body);

}  // namespace gpuops::ops
