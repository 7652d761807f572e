#include "ops/scan.h"

#include "core/trace.h"

namespace gpuops::ops {
namespace {

Trace::Result trace_body(const Arrays& carries, const Arrays& sequences, const ScanBody& body) {
  Trace trace;
  Arrays state;
  for (const Array& carry : carries) {
    state.push_back(trace.add_input(carry.type()));
  }
  Arrays rows;
  for (const Array& sequence : sequences) {
    rows.push_back(trace.add_input({sequence.dtype(), sequence.shape().from(1)}));
  }
  return trace.finish(body(state, rows));
}

}  // namespace

Arrays scan(const Arrays& carries, const Arrays& sequences, bool reverse, const ScanBody& body) {
  auto [graph, captures] = trace_body(carries, sequences, body);
  std::vector<TensorType> results = graph.types_of(graph.outputs);
  for (size_t index = carries.size(); index < results.size(); ++index) {
    results[index].shape = join({sequences[0].shape(0)}, results[index].shape);
  }
  Arrays inputs = carries;
  inputs.insert(inputs.end(), sequences.begin(), sequences.end());
  inputs.insert(inputs.end(), captures.begin(), captures.end());
  return apply_op(
      std::make_shared<Scan>(std::move(graph), carries.size(), sequences.size(), reverse), inputs,
      results);
}

}  // namespace gpuops::ops
