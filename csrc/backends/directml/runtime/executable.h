#pragma once

#include "backends/directml/graph/description.h"
#include "backends/directml/runtime/queue.h"

namespace gpuops::directml {

// A DirectML graph, compiled and initialized.
class Executable {
 public:
  // `constants` has a range for each input that DirectML owns, and an empty one for each other.
  // If it owns none, the list may be empty.
  Executable(Queue& queue, const GraphDescription& graph, std::vector<Range> constants);

  // Here it is the other way round.
  void run(std::vector<Range> inputs, std::vector<Range> outputs) const;

  int64_t workspace_bytes() const {
    return static_cast<int64_t>(needs_.TemporaryResourceSize + needs_.PersistentResourceSize);
  }

 private:
  void initialize(std::vector<Range> constants) const;
  void dispatch(const Dispatch& work, Bindings bindings, UINT64 temporary_bytes) const;
  Range persistent_range() const { return {persistent_.get(), 0, needs_.PersistentResourceSize}; }

  Queue& queue_;
  ComPtr<IDMLCompiledOperator> compiled_;
  DML_BINDING_PROPERTIES needs_;
  Memory persistent_;
};

}  // namespace gpuops::directml
