// Runs a loop's body, which is compiled once, for each row.
#include "backends/directml/buffer.h"
#include "backends/directml/plan.h"

namespace gpuops::directml {
namespace {

Layout first_row(const Layout& sequence) {
  return {{sequence.dtype, sequence.shape.from(1)}, sequence.strides.from(1)};
}

class Loop final : public Plan {
 public:
  Loop(const Context& context, const ops::Scan& op, Layouts inputs)
      : context_(context),
        carries_(op.carries),
        sequences_(op.sequences),
        is_reversed_(op.reverse),
        turns_(inputs[op.carries].shape[0]) {
    for (size_t index = carries_; index < carries_ + sequences_; ++index) {
      inputs[index] = first_row(inputs[index]);
    }
    passes::Orders orders;
    for (TensorType type : op.body.types_of(op.body.outputs)) {
      orders.push_back(Dims::range(type.rank()));
      if (results_.size() >= carries_) {
        type.shape = join({turns_}, type.shape);
      }
      results_.push_back(Layout::row_major(type));
    }
    body_ = plan_graph(context, passes::lower(op.body, context.target), inputs, orders);
  }

  const Layouts& results() const { return results_; }

  Tensors run(std::span<const Tensor> inputs) const override {
    Tensors outputs(results_.size());
    for (size_t index = carries_; index < outputs.size(); ++index) {
      outputs[index] = Tensor::allocate(context_.backend, results_[index]);
    }
    Tensors arguments(inputs.begin(), inputs.end());
    for (int64_t turn = 0; turn < turns_; ++turn) {
      const int64_t row = is_reversed_ ? turns_ - 1 - turn : turn;
      for (size_t index = carries_; index < carries_ + sequences_; ++index) {
        const Tensor& all = inputs[index];
        arguments[index] = {first_row(all), all.buffer,
                            all.offset + row * all.strides[0] * size_of(all.dtype)};
      }
      const Tensors made = body_->run(arguments);
      std::copy_n(made.begin(), carries_, arguments.begin());
      for (size_t index = carries_; index < made.size(); ++index) {
        if (const int64_t bytes = made[index].bytes()) {
          context_.queue.copy(range_in(made[index]), range_in(outputs[index], row * bytes, bytes));
        }
      }
    }
    std::copy_n(arguments.begin(), carries_, outputs.begin());
    return outputs;
  }

  std::vector<std::string> explain() const override {
    std::vector<std::string> lines = body_->explain();
    for (std::string& line : lines) {
      line = text("scan, in each of ", turns_, " turns: ", line);
    }
    return lines;
  }

  int64_t workspace_bytes() const override { return body_->workspace_bytes(); }

 private:
  const Context context_;
  const size_t carries_;
  const size_t sequences_;
  const bool is_reversed_;
  const int64_t turns_;
  Layouts results_;
  std::shared_ptr<const Plan> body_;
};

}  // namespace

Part plan_scan(const Context& context, const ops::Scan& op, const Layouts& inputs) {
  const auto loop = std::make_shared<const Loop>(context, op, inputs);
  return {loop, loop->results()};
}

}  // namespace gpuops::directml
