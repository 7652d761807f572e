#include "core/op.h"

namespace gpuops {

Dims Op::result_order(std::span<const Layout> inputs, const Result& result) const {
  for (const Layout& input : inputs) {
    if (input.rank() == result.rank()) {
      return input.order();
    }
  }
  return Dims::range(result.rank());
}

Dims ViewOp::result_order(std::span<const Layout>, const Result& result) const {
  return Dims::range(result.rank());
}

}  // namespace gpuops
