// A subgraph as an MPSGraphExecutable.
//
// MPS sees only packed, row-major arrays that start where their buffer does, since it has been known
// to misread any other view. A different memory order is a transposition inside the graph.
#include "backends/mps/encoding.h"
#include "backends/mps/queue.h"
#include "backends/mps/translation.h"

namespace gpuops::mps {
namespace {

// An input or result of the executable, as it lies in memory.
struct Port {
  explicit Port(const steps::Operand& operand)
      : operand(operand),
        stored(without_repeats(operand)),
        shape(mps_shape(stored.shape.select(stored.order()))) {}

  steps::Operand operand;
  Layout stored;
  MPSShape* shape;
  MPSGraphTensor* tensor = nil;
};

using Ports = std::vector<Port>;

// An executable has its own order for its feeds and its targets.
Ports in_order_of(NSArray<MPSGraphTensor*>* tensors, const Ports& ports) {
  Ports ordered;
  for (NSUInteger index = 0; index < tensors.count; ++index) {
    const auto found =
        std::ranges::find_if(ports, [&](const Port& port) { return port.tensor == tensors[index]; });
    if (found == ports.end()) {
      fail(ErrorKind::Device, "MPSGraph compiled a graph to other inputs or results than its own");
    }
    ordered.push_back(*found);
  }
  return ordered;
}

// Gives the ports their tensors.
MPSGraph* build(const Graph& source, Ports& inputs, Ports& outputs) {
  MPSGraph* graph = [MPSGraph new];
  GraphTensors tensors(source.types.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    Port& port = inputs[index];
    port.tensor = [graph placeholderWithShape:port.shape
                                     dataType:mps_type(port.stored.dtype)
                                         name:nil];
    MPSGraphTensor* x = transpose(graph, port.tensor, inverse_permutation(port.stored.order()));
    tensors[source.inputs[index]] =
        port.stored.shape == port.operand.shape ? x : broadcast(graph, x, port.operand.shape);
  }
  for (const Node& node : source.nodes) {
    GraphTensors arguments;
    for (ValueId input : node.inputs) {
      arguments.push_back(tensors[input]);
    }
    tensors[node.outputs[0]] = made(translate(graph, source, node, arguments), "an operation");
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    Port& port = outputs[index];
    port.tensor = transpose(graph, tensors[source.outputs[index]], port.stored.order());
  }
  return graph;
}

MPSGraphExecutable* compile(id<MTLDevice> device, MPSGraph* graph, const Ports& inputs,
                            const Ports& outputs) {
  NSMutableDictionary<MPSGraphTensor*, MPSGraphShapedType*>* feeds = [NSMutableDictionary new];
  for (const Port& port : inputs) {
    feeds[port.tensor] = [[MPSGraphShapedType alloc] initWithShape:port.shape
                                                          dataType:mps_type(port.stored.dtype)];
  }
  NSMutableArray<MPSGraphTensor*>* targets = [NSMutableArray new];
  for (const Port& port : outputs) {
    [targets addObject:port.tensor];
  }
  MPSGraphCompilationDescriptor* descriptor = [MPSGraphCompilationDescriptor new];
  // The default level may move work to the CPU, or to the Neural Engine and its float16.
  descriptor.optimizationLevel = MPSGraphOptimizationLevel0;
  return made([graph compileWithDevice:[MPSGraphDevice deviceWithMTLDevice:device]
                                 feeds:feeds
                         targetTensors:targets
                      targetOperations:nil
                 compilationDescriptor:descriptor],
              "an executable");
}

// The arrays behind some ports in one run. One that starts inside its buffer has a stand-in.
class Binding {
 public:
  Binding(Backend& device, const Ports& ports, const steps::Frame& frame) : ports_(ports) {
    for (const Port& port : ports) {
      const steps::Place place = frame.place(port.operand);
      arrays_.push_back({place, place.offset ? device.allocate(port.stored.bytes()) : nullptr});
    }
  }

  NSArray<MPSGraphTensorData*>* data(Batch& batch) const {
    NSMutableArray<MPSGraphTensorData*>* all = [NSMutableArray new];
    for (size_t index = 0; index < ports_.size(); ++index) {
      const Port& port = ports_[index];
      MPSGraphTensorData* data =
          [[MPSGraphTensorData alloc] initWithMTLBuffer:batch.use(arrays_[index].seen_by_mps())
                                                  shape:port.shape
                                               dataType:mps_type(port.stored.dtype)];
      [all addObject:made(data, "a tensor")];
    }
    batch.keep(all);
    return all;
  }

  void fill_stand_ins(Batch& batch) const { copy(batch, true); }
  void empty_stand_ins(Batch& batch) const { copy(batch, false); }

 private:
  struct Bound {
    steps::Place seen_by_mps() const { return stand_in ? steps::Place{stand_in->handle, 0} : place; }

    steps::Place place;
    std::shared_ptr<Buffer> stand_in;
  };

  void copy(Batch& batch, bool inwards) const {
    for (size_t index = 0; index < ports_.size(); ++index) {
      if (const Bound& array = arrays_[index]; array.stand_in) {
        const steps::Place from = inwards ? array.place : array.seen_by_mps();
        const steps::Place to = inwards ? array.seen_by_mps() : array.place;
        batch.copy(batch.use(from), from.offset, batch.use(to), to.offset,
                   ports_[index].stored.bytes());
      }
    }
  }

  const Ports& ports_;
  std::vector<Bound> arrays_;
};

class Executable {
 public:
  Executable(Backend& device, Queue& queue, const Graph& source,
             const std::vector<steps::Operand>& inputs, const std::vector<steps::Operand>& outputs)
      : device_(device),
        queue_(queue),
        inputs_(inputs.begin(), inputs.end()),
        outputs_(outputs.begin(), outputs.end()),
        graph_(build(source, inputs_, outputs_)),
        executable_(compile(queue.device(), graph_, inputs_, outputs_)) {
    inputs_ = in_order_of(executable_.feedTensors, inputs_);
    outputs_ = in_order_of(executable_.targetTensors, outputs_);
    if (outputs_.size() != outputs.size()) {
      fail(ErrorKind::Device, "MPSGraph compiled a graph without some of its results");
    }
  }

  void run(const steps::Frame& frame) const {
    const Binding inputs(device_, inputs_, frame);
    const Binding outputs(device_, outputs_, frame);
    queue_.encode([&](Batch& batch) {
      const std::function<void(NSError*)> handle_error = batch.error_handler();
      MPSGraphExecutableExecutionDescriptor* descriptor =
          [MPSGraphExecutableExecutionDescriptor new];
      descriptor.completionHandler = ^(NSArray<MPSGraphTensorData*>*, NSError* error) {
        handle_error(error);
      };
      inputs.fill_stand_ins(batch);
      [executable_ encodeToCommandBuffer:batch.commands()
                             inputsArray:inputs.data(batch)
                            resultsArray:outputs.data(batch)
                     executionDescriptor:descriptor];
      outputs.empty_stand_ins(batch);
      batch.keep(executable_);
    });
  }

 private:
  Backend& device_;
  Queue& queue_;
  Ports inputs_;
  Ports outputs_;
  MPSGraph* graph_;
  MPSGraphExecutable* executable_;
};

}  // namespace

steps::Run compile_executable(Backend& device, Queue& queue, const Graph& graph,
                              const std::vector<steps::Operand>& inputs,
                              const std::vector<steps::Operand>& outputs) {
  const auto executable = share<Executable>(device, queue, graph, inputs, outputs);
  return [executable](const steps::Frame& frame) { executable->run(frame); };
}

}  // namespace gpuops::mps
