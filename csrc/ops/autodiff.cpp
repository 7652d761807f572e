#include "ops/autodiff.h"

#include "ops/elementwise.h"

namespace gpuops::ops {
namespace {

// The gradient of an op that has no rule, as one node. Its inputs are the op's and then the
// cotangents that exist; its results are the wanted gradients.
struct Derivative final : Op {
  Derivative(OpPointer op, std::vector<bool> wanted, std::vector<bool> has_cotangent)
      : label(std::string(op->name()) + "_grad"),
        op(std::move(op)),
        wanted(std::move(wanted)),
        has_cotangent(std::move(has_cotangent)) {}

  std::string_view name() const override { return label; }

  void describe(Description& description) const override {
    description.add("wanted", digits(wanted)).add("cotangents", digits(has_cotangent));
    op->describe(description);
  }

  std::optional<Arrays> lower(const Arrays& inputs) const override {
    Arrays cotangents;
    size_t next = wanted.size();
    for (bool present : has_cotangent) {
      cotangents.push_back(present ? inputs[next++] : Array());
    }
    const auto lowering = [&](const Arrays& arguments) { return op->lower(arguments).value(); };
    return pull_back(lowering, Arrays(inputs.begin(), inputs.begin() + std::ssize(wanted)),
                     cotangents, wanted);
  }

  static std::string digits(const std::vector<bool>& flags) {
    std::string result;
    for (bool flag : flags) {
      result += flag ? '1' : '0';
    }
    return result;
  }

  std::string label;
  OpPointer op;
  std::vector<bool> wanted;
  std::vector<bool> has_cotangent;
};

Arrays through_lowering(const OpPointer& op, const Backward& use) {
  Arrays inputs = use.inputs;
  std::vector<bool> has_cotangent;
  for (const Array& cotangent : use.cotangents) {
    has_cotangent.push_back(static_cast<bool>(cotangent));
    if (cotangent) {
      inputs.push_back(cotangent);
    }
  }
  std::vector<TensorType> types;
  for (size_t index = 0; index < use.inputs.size(); ++index) {
    if (use.wanted[index]) {
      types.push_back(use.inputs[index].type());
    }
  }
  const Arrays results =
      apply_op(std::make_shared<Derivative>(op, use.wanted, has_cotangent), inputs, types);
  Arrays gradients;
  auto next = results.begin();
  for (bool wanted : use.wanted) {
    gradients.push_back(wanted ? *next++ : Array());
  }
  return gradients;
}

class Cotangents {
 public:
  void add(const Array& array, const Array& cotangent) {
    Array& total = totals_[array.identity()];
    const Array term = astype(cotangent, array.dtype());
    total = total ? total + term : term;
  }

  // Forgets it, so that its memory can go as soon as it has been used.
  Array take(const Array& array) {
    auto entry = totals_.extract(array.identity());
    return entry ? entry.mapped() : Array();
  }

 private:
  std::unordered_map<const void*, Array> totals_;
};

void step_back(const Tape& tape, const Tape::Record& record, Cotangents& totals) {
  Arrays cotangents;
  for (const Array& output : record.outputs) {
    cotangents.push_back(totals.take(output));
  }
  if (std::ranges::none_of(cotangents, [](const Array& array) { return bool(array); })) {
    return;
  }
  std::vector<bool> wanted;
  for (const Array& input : record.inputs) {
    wanted.push_back(tape.tracks(input));
  }
  const Backward use{record.inputs, record.outputs, cotangents, wanted};
  const std::optional<Arrays> by_rule = record.op->gradient(use);
  const Arrays gradients = by_rule ? *by_rule : through_lowering(record.op, use);
  for (size_t index = 0; index < std::min(gradients.size(), wanted.size()); ++index) {
    if (wanted[index] && gradients[index]) {
      totals.add(record.inputs[index], gradients[index]);
    }
  }
}

}  // namespace

Arrays backward(const Tape& tape, const Arrays& outputs, const Arrays& cotangents) {
  Cotangents totals;
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (cotangents[index] && tape.tracks(outputs[index])) {
      totals.add(outputs[index], cotangents[index]);
    }
  }
  for (auto record = tape.records().rbegin(); record != tape.records().rend(); ++record) {
    step_back(tape, *record, totals);
  }
  Arrays gradients;
  for (const Array& array : tape.watched()) {
    const Array total = totals.take(array);
    gradients.push_back(total ? total : zeros(array.type()));
  }
  return gradients;
}

Arrays pull_back(const std::function<Arrays(const Arrays&)>& function, Arrays inputs,
                 const Arrays& cotangents, const std::vector<bool>& wanted) {
  Tape tape;
  Arrays outputs;
  {
    const Tape::Recording recording(tape);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (wanted.empty() || wanted[index]) {
        inputs[index] = tape.watch(inputs[index]);
      }
    }
    outputs = function(inputs);
  }
  return backward(tape, outputs, cotangents);
}

void refuse_second_derivative(std::string_view op) {
  throw Error(ErrorKind::Unsupported, "a second derivative is not available").in(op);
}

}  // namespace gpuops::ops
