// What every op says about itself, once, for all back ends.
//
// An op has two halves, both in csrc/ops. A function checks the arguments, works out the result
// types and calls `apply_op`. A subclass of Op holds the attributes and the rules below.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/algorithm.h"
#include "core/array.h"
#include "core/description.h"

namespace gpuops {

// One recorded use of an op, as its gradient rule sees it.
struct Backward {
  const Arrays& inputs;
  const Arrays& outputs;
  const Arrays& cotangents;         // One for each output; null if nothing depends on it.
  const std::vector<bool>& wanted;  // One for each input.

  // `compute()` if that input needs a gradient, else a null array.
  template <class Compute>
  Array if_wanted(size_t input, Compute&& compute) const {
    return input < wanted.size() && wanted[input] ? compute() : Array();
  }
};

class Op {
 public:
  struct Result : TensorType {
    size_t index;
  };

  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  // Lists every attribute that affects the result.
  virtual void describe(Description&) const {}

  // The same results from simpler ops. Primitives have no lowering: every back end runs them.
  virtual std::optional<Arrays> lower(const Arrays& /*inputs*/) const { return std::nullopt; }

  // A gradient for each input; a null or missing one is zero. An op without a rule is
  // differentiated through its lowering.
  virtual std::optional<Arrays> gradient(const Backward&) const { return std::nullopt; }

  // The memory order in which users get a result. By default it is that of the first input of
  // the same rank, and row-major if there is none.
  virtual Dims result_order(std::span<const Layout> inputs, const Result& result) const;

  // Whether the op does arithmetic, which for halves is to be carried out in float32.
  virtual bool computes() const { return true; }

  // Whether a GPU's library takes this input from the CPU's memory. It must be a HostOp's result.
  virtual bool reads_on_host(size_t /*input*/) const { return false; }

  virtual std::optional<AlgorithmKind> algorithm_kind() const { return std::nullopt; }
};

using OpPointer = std::shared_ptr<const Op>;

// An op that only looks at its input's memory in another way.
class ViewOp : public Op {
 public:
  struct View {
    Layout layout;
    int64_t shift = 0;  // In elements.
  };

  // Nothing if the input has to be copied to row-major order first.
  virtual std::optional<View> view(const Layout& input) const = 0;

  // That of the copy, when there is no view.
  Dims result_order(std::span<const Layout> inputs, const Result& result) const override;
  bool computes() const override { return false; }
};

// An op on small arrays whose values must be checked as they arrive, such as lengths and labels.
// Its results are private copies, which later kernels can trust.
class HostOp : public Op {
 public:
  // All tensors are row-major and on the CPU. Throws if a value is bad.
  virtual void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const = 0;

  bool computes() const override { return false; }
};

}  // namespace gpuops
