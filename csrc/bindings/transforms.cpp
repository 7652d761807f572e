// Tracing, running traced programs, and gradients. The Python package handles nested arguments.

#include "bindings/call.h"
#include "core/donation.h"
#include "core/tune.h"
#include "ops/autodiff.h"
#include "ops/types.h"

namespace gpuops::bindings {
namespace {

using Values = std::vector<Value>;
using DeviceName = std::optional<std::string>;

Values values_of(const py::iterable& objects, const char* name) {
  Values values;
  for (py::handle object : objects) {
    values.push_back(from_python(object, name));
  }
  return values;
}

Arrays arrays_of(const Values& values) {
  Arrays arrays;
  for (const Value& value : values) {
    arrays.push_back(value.array);
  }
  return arrays;
}

bool is_same_numpy_array(const py::object& fresh, const py::object& given) {
  if (!py::isinstance<py::array>(fresh) ||
      !py::type::handle_of(fresh).is(py::type::handle_of(given))) {
    return false;
  }
  const py::array a = fresh;
  const py::array b = given;
  const auto same_axis = [&](int axis) {
    return a.shape(axis) == b.shape(axis) &&
           (a.shape(axis) == 1 || a.strides(axis) == b.strides(axis));
  };
  return a.data() == b.data() && a.ndim() == b.ndim() &&
         std::ranges::all_of(Dims::range(int(a.ndim())), same_axis);
}

// All that a trace depends on in its array arguments.
py::bytes signature(const py::list& arguments) {
  Description key(Description::Style::Key);
  for (const Value& value : values_of(arguments, "an argument")) {
    key.add("type", value.array.type())
        .add("weak", value.array.is_weak())
        .add("numpy", value.is_like_numpy);
  }
  return key.str();
}

// A traced function. Its inputs are the arguments, then `sources`, then `captures`.
class Traced {
 public:
  // `function` takes a list of stand-ins for the arguments, and returns a list of arrays.
  Traced(const py::function& function, const py::list& arguments)
      : argument_count_(arguments.size()) {
    const Values examples = values_of(arguments, "an argument");
    Trace trace;
    Closure closure(trace);
    Values stand_ins;
    for (const auto& [array, is_like_numpy, thread] : examples) {
      stand_ins.push_back(
          {trace.add_input(array.type()).with_weakness(array.is_weak()), is_like_numpy});
    }
    const Values results = values_of(function(stand_ins), "a result");
    for (const Value& result : results) {
      is_like_numpy_.push_back(result.is_like_numpy);
    }
    auto [graph, captures] = trace.finish(arrays_of(results));
    for (const Array& capture : captures) {
      captures_.push_back(capture.tensor());
    }
    program_.emplace(std::move(graph));
    sources = closure.sources();
  }

  py::list run(const py::list& given, const DeviceName& name) {
    Tensors inputs = gather(given);
    Backend& device = place(inputs, name);
    Tensors outputs;
    {
      const py::gil_scoped_release released;
      accept_donations(inputs, donated);
      outputs = program_->plan(device, inputs)->run(inputs);
      // The plain function may have made this array anew at each call.
      for (Tensor& output : outputs) {
        if (std::ranges::count(std::span(inputs).subspan(argument_count_), output.buffer,
                               &Tensor::buffer) &&
            !output.buffer->packed) {
          output = copy_of(output);
        }
        output = name ? transfer(output, device) : output;
      }
    }
    // A new NumPy array would keep its donor alive, and that one its own, step after step.
    std::unordered_map<const Buffer*, size_t> donors;
    for (size_t index : donated) {
      donors[inputs[index].buffer.get()] = index;
    }
    py::list results(outputs.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      const auto donor = donors.find(outputs[index].buffer.get());
      results[index] = to_python({Array(std::move(outputs[index])), is_like_numpy_[index]});
      if (donor != donors.end() && is_same_numpy_array(results[index], given[donor->second])) {
        results[index] = given[donor->second];
      }
    }
    return results;
  }

  py::tuple explain(const py::list& given, const DeviceName& name) {
    Tensors inputs = gather(given);
    Backend& device = place(inputs, name);
    accept_donations(inputs, donated);
    const auto plan = program_->plan(device, inputs);
    return py::make_tuple(device.identity(), plan->explain(), plan->workspace_bytes());
  }

  py::list time_algorithms(const py::list& given, const DeviceName& name, bool only_new) {
    Tensors inputs = gather(given);
    Backend& device = place(inputs, name);
    std::vector<Timing> timings;
    {
      const py::gil_scoped_release released;
      timings =
          tune(device, program_->graph(), inputs, only_new ? Retune::OnlyNew : Retune::Everything);
      // Joined nodes are timed against their parts, which have now been tuned.
      if (const auto joined = device.join_nodes(program_->graph()); joined && only_new) {
        tune(device, *joined, inputs, Retune::OnlyNew);
      }
    }
    py::list rows;
    for (const auto& [algorithm, seconds, bytes] : timings) {
      rows.append(py::make_tuple(py::make_tuple(name_of(algorithm.kind), algorithm.name,
                                                algorithm.backend, algorithm.deterministic),
                                 seconds, bytes));
    }
    return rows;
  }

  // The types of the values, the inputs, the nodes and the outputs.
  py::tuple describe() const {
    const Graph& graph = program_->graph();
    py::list types;
    for (const TensorType& type : graph.types) {
      types.append(text(type));
    }
    py::list nodes;
    for (const Node& node : graph.nodes) {
      nodes.append(
          py::make_tuple(node.op->name(), attributes_of(*node.op), node.inputs, node.outputs));
    }
    return py::make_tuple(types, graph.inputs, nodes, graph.outputs);
  }

  py::list sources;
  std::vector<size_t> donated;  // Indices of arguments.

 private:
  Tensors gather(const py::list& given) const {
    const Graph& graph = program_->graph();
    require(given.size() + captures_.size() == graph.inputs.size(), "wrong number of inputs");
    Tensors inputs;
    inputs.reserve(graph.inputs.size());
    for (py::handle object : given) {
      const TensorType& expected = graph.types[graph.inputs[inputs.size()]];
      inputs.push_back(from_python(object, "an argument").array.tensor());
      require(inputs.back().type() == expected, "an array that was ", expected,
              " when the function was traced is now ", inputs.back().type());
    }
    inputs.insert(inputs.end(), captures_.begin(), captures_.end());
    return inputs;
  }

  static Backend& place(Tensors& inputs, const DeviceName& name) {
    if (!name) {
      return device_for(inputs);
    }
    Backend& device = device_named(*name);
    for (Tensor& input : inputs) {
      const bool stays = may_accompany(input) && (input.size() == 1 || !is_float(input.dtype));
      input = stays ? input : transfer(input, device);
    }
    return device;
  }

  size_t argument_count_;
  std::optional<Program> program_;
  Tensors captures_;
  std::vector<bool> is_like_numpy_;  // By result.
};

// One run of a function under a tape.
class Pullback {
 public:
  // `function` takes a list of stand-ins for the primals, and returns a list of arrays.
  Pullback(const py::function& function, const py::list& primals)
      : primals_(values_of(primals, "an argument")) {
    const Tape::Recording recording(tape_);
    Values watched;
    for (const auto& [array, is_like_numpy, thread] : primals_) {
      watched.push_back(with_thread({tape_.watch(array), is_like_numpy}));
    }
    results_ = values_of(function(watched), "a result");
  }

  py::list results() const {
    py::list objects;
    for (const Value& result : results_) {
      objects.append(to_python(result));
    }
    return objects;
  }

  // One cotangent or None for each result.
  py::list gradients(const py::list& given) const {
    Arrays cotangents;
    for (const Value& result : results_) {
      const py::object object = given[cotangents.size()];
      cotangents.push_back(
          object.is_none()
              ? Array()
              : check_cotangent(from_python(object, "a cotangent").array, result.array));
    }
    Arrays gradients;
    {
      const py::gil_scoped_release released;
      gradients = ops::backward(tape_, arrays_of(results_), cotangents);
      if (!Trace::current()) {
        separate(gradients, cotangents);
      }
    }
    py::list objects;
    for (size_t index = 0; index < gradients.size(); ++index) {
      objects.append(
          to_python({beside(gradients[index], primals_[index].array).with_weakness(false),
                     primals_[index].is_like_numpy}));
    }
    return objects;
  }

 private:
  static Array check_cotangent(const Array& cotangent, const Array& result) {
    require(cotangent.shape() == result.shape(), "a cotangent must have its result's shape ",
            result.shape(), ", got ", cotangent.shape());
    require_type(
        cotangent.is_weak() || !is_float(result.dtype()) || cotangent.dtype() == result.dtype(),
        "a cotangent must have its result's type ", result.dtype(), ", got ", cotangent.dtype());
    // A Python number is a float64, which the device may lack.
    const bool is_number = cotangent.is_weak() && is_float(result.dtype());
    return beside(is_number ? ops::astype(cotangent, result.dtype()) : cotangent, result);
  }

  // The seed of a scalar and the zeros for an unused argument are made on the CPU.
  static Array beside(const Array& array, const Array& other) {
    const bool stays = array.is_traced() || other.is_traced() ||
                       &array.tensor().device() == &other.tensor().device();
    return stays ? array : Array(transfer(array.tensor(), other.tensor().device()));
  }

  // Gives each gradient memory of its own, since callers update them in place.
  static void separate(Arrays& gradients, const Arrays& cotangents) {
    std::unordered_set<const Buffer*> taken;
    for (const Array& cotangent : cotangents) {
      taken.insert(cotangent ? cotangent.tensor().buffer.get() : nullptr);
    }
    for (Array& gradient : gradients) {
      const Tensor& tensor = gradient.tensor();
      if (!tensor.is_dense(tensor.order()) || !taken.insert(tensor.buffer.get()).second) {
        gradient = ops::copy(gradient);
      }
    }
  }

  Tape tape_;
  Values primals_;
  Values results_;
};

}  // namespace

void bind_transforms(py::module_& module) {
  module.def("signature", signature);
  module.def("is_transforming", [] { return Trace::current() || Tape::any_recording(); });
  py::class_<Traced>(module, "Traced")
      .def(py::init<const py::function&, const py::list&>())
      .def_readonly("sources", &Traced::sources)
      .def_readwrite("donated", &Traced::donated)
      .def("run", &Traced::run)
      .def("explain", &Traced::explain)
      .def("time_algorithms", &Traced::time_algorithms)
      .def("describe", &Traced::describe);
  py::class_<Pullback>(module, "Pullback")
      .def(py::init<const py::function&, const py::list&>())
      .def("results", &Pullback::results)
      .def("gradients", &Pullback::gradients);
}

}  // namespace gpuops::bindings
