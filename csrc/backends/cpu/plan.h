// A CPU plan: a list of kernels, and where each one's operands lie.
#pragma once

#include <functional>

#include "core/backend.h"

namespace gpuops::cpu {

// A view of one of a plan's storages.
struct Operand : Layout {
  int storage = -1;
  int64_t offset = 0;  // In bytes.

  explicit operator bool() const { return storage >= 0; }
  Operand viewed(const ViewOp::View& view) const {
    return {view.layout, storage, offset + view.shift * size_of(dtype)};
  }
  Operand broadcast(const Dims& to) const { return viewed({broadcast_to(to)}); }
};

// Where the storages are during one run.
struct Frame {
  std::byte* const* bases;
  std::span<const Tensor> inputs;  // These are the first storages.

  // Null for an absent operand.
  template <class T = std::byte>
  T* at(const Operand& operand) const {
    return operand ? reinterpret_cast<T*>(bases[operand.storage] + operand.offset) : nullptr;
  }

  // `pack()`, which is called only once for each `format` if the operand is a constant.
  template <class Packed, class Pack>
  std::shared_ptr<const Packed> packed(const Operand& operand, Description format,
                                       Pack&& pack) const {
    const auto make = [&] { return std::make_shared<const Packed>(pack()); };
    if (operand.storage >= std::ssize(inputs) || !inputs[operand.storage].buffer->packed) {
      return make();
    }
    const Tensor& input = inputs[operand.storage];
    format.add("offset", input.offset + operand.offset);
    format.add("type", operand.type()).add("strides", operand.strides);
    return std::static_pointer_cast<const Packed>(input.buffer->packed->get(format.str(), make));
  }
};

struct Storage {
  enum class Kind { Input, Constant, Temporary, Result };

  Kind kind;
  int64_t bytes = 0;
  int64_t offset = 0;  // Into the constants, or into the arena of temporaries.
  size_t first_step = 0;
  size_t last_step = 0;
  // Storages that the first step reads and may write this one over, if that is their last step.
  std::vector<int> may_replace;
  int64_t array_bytes = 0;  // Less than `bytes` where a kernel keeps more behind the array.
};

struct Step {
  std::string description;
  std::function<void(const Frame&)> run;
};

struct CpuPlan final : Plan {
  Tensors run(std::span<const Tensor> inputs) const override;
  std::vector<std::string> explain() const override;
  int64_t workspace_bytes() const override { return arena_bytes + scratch_bytes; }

  // Gives temporaries their offsets. Those that are never alive together share memory.
  void pack_arena();

  std::vector<Storage> storages;
  std::vector<int64_t> constants;
  std::vector<Step> steps;
  std::vector<Operand> results;  // Each is a whole storage of its own, or a view of an input.
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;  // The most that one step takes for itself.
};

}  // namespace gpuops::cpu
