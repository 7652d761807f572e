#include "backends/cpu/bands/line_loop.h"

#include "ops/reduce.h"
#include "ops/shape.h"

namespace gpuops::cpu {

bool LineLoop::suits(const passes::Fused& op, const TensorType& image) {
  if (op.shape != image.shape || image.rank() < 3) {
    return false;
  }
  const Dims channels = ops::along_axis(image.rank(), 1, image.shape[1]);
  const auto is_readable = [&](const TensorType& type) {
    return type.size() == 1 || type.shape == image.shape || type.shape == channels ||
           type.shape == channels.from(1);
  };
  const auto is_writable = [&](const Node& node) {
    const auto* reduce = node.as<ops::Reduce>();
    return !reduce || (reduce->reduction == Reduction::Sum &&
                       op.body.types[node.outputs[0]] == TensorType{image.dtype, channels});
  };
  return std::ranges::all_of(op.body.types_of(op.body.inputs), is_readable) &&
         std::ranges::all_of(op.body.nodes, is_writable);
}

LineLoop::LineLoop(const Kernels& kernels, const passes::Fused& op, const Lines& lines,
                   const std::vector<Operand>& arrays)
    : kernels_(kernels), lines_(lines) {
  const size_t inputs = op.body.inputs.size();
  std::vector<Operand> inner;
  for (size_t index = 0; index < arrays.size(); ++index) {
    const TensorType& type =
        op.body.types[index < inputs ? op.body.inputs[index] : op.body.outputs[index - inputs]];
    const Operand& array = arrays[index];
    Operand& seen = inner.emplace_back(Operand{{type, {lines.channels, 1}}, kHandedOver});
    if (type.shape != op.shape && index >= inputs) {
      seen = {{type, {0, 1}}, kSums, std::ssize(sums_) * type.bytes()};
      sums_.push_back(array);
    } else if (array) {
      seen.storage = kFirstArray + static_cast<int>(arrays_.size());
      seen.strides =
          type.shape == op.shape ? seen.strides : Dims{0, array.broadcast(op.shape).strides[1]};
      arrays_.push_back({array, seen.strides[0] * size_of(type.dtype)});
    }
  }
  const TileProgram program(kernels, op.body);
  for (const int64_t length : {lines.length, lines.pixels % lines.length}) {
    for (Operand& array : inner) {
      array.shape = {length, lines.channels};
    }
    if (length > 0) {
      loops_.emplace_back(kernels, program, inner, Dims{0, 1}).keep_sums_whole();
    }
  }
}

std::vector<Operand> LineLoop::images() const {
  std::vector<Operand> found;
  for (const Array& array : arrays_) {
    if (array.pixel_bytes > 0) {
      found.push_back(array.operand);
    }
  }
  return found;
}

LineLoop::Worker::Worker(const LineLoop& owner, const Frame& frame)
    : owner_(owner),
      line_sums_(owner.sums_.empty() ? 0 : std::ssize(owner.sums_) * owner.sums_[0].bytes()),
      places_{{}, {line_sums_.data(), 0}} {
  for (const Array& array : owner.arrays_) {
    places_.push_back({frame.at(array.operand), 0});
  }
  frame_.places = places_.data();
}

void LineLoop::Worker::run(int64_t line, const void* handed_over, void* sums) {
  const Lines& lines = owner_.lines_;
  places_[kHandedOver].handle = const_cast<void*>(handed_over);
  for (size_t index = 0; index < owner_.arrays_.size(); ++index) {
    places_[kFirstArray + index].offset = line * lines.length * owner_.arrays_[index].pixel_bytes;
  }
  const bool is_short = lines.pixels_in(line) < lines.length;
  if (!runners_[is_short]) {
    runners_[is_short].emplace(owner_.loops_[is_short], frame_);
  }
  runners_[is_short]->run();
  if (!owner_.sums_.empty()) {
    owner_.kernels_.add_to(lane_index(owner_.sums_[0].dtype), sums, line_sums_.data(),
                           std::ssize(owner_.sums_) * lines.channels);
  }
}

}  // namespace gpuops::cpu
