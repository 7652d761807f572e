// A subgraph as an MPSGraphExecutable.
//
// MPS sees only packed, row-major arrays that start where their buffer does, since it has been
// known to misread any other view. A different memory order is a transposition inside the graph.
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
    const auto found = std::ranges::find_if(
        ports, [&](const Port& port) { return port.tensor == tensors[index]; });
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
  // By default the call need not wait for the compiler, whose errors go only to a handler.
  descriptor.waitForCompilationCompletion = YES;
  const auto errors = std::make_shared<FirstError>();
  descriptor.compilationCompletionHandler = ^(MPSGraphExecutable*, NSError* error) {
    errors->note(error);
  };
  MPSGraphExecutable* executable =
      [graph compileWithDevice:[MPSGraphDevice deviceWithMTLDevice:device]
                          feeds:feeds
                  targetTensors:targets
               targetOperations:nil
          compilationDescriptor:descriptor];
  if (const std::optional<std::string> reason = errors->reason()) {
    fail(ErrorKind::Device, "MPSGraph could not compile a graph: ", *reason);
  }
  return made(executable, "an executable");
}

// The arrays behind the inputs or the results in one run. One that starts inside its buffer has a
// stand-in.
class Binding {
 public:
  Binding(Backend& device, const Ports& ports, const steps::Frame& frame, Access access)
      : access_(access) {
    for (const Port& port : ports) {
      const steps::Place place = frame.place(port.operand);
      arrays_.push_back(
          {port, place, place.offset ? device.allocate(port.stored.bytes()) : nullptr});
    }
  }

  NSArray<MPSGraphTensorData*>* data(Batch& batch) const {
    NSMutableArray<MPSGraphTensorData*>* all = [NSMutableArray new];
    for (const auto& [port, place, stand_in] : arrays_) {
      const id<MTLBuffer> buffer =
          batch.use({stand_in ? stand_in->handle : place.handle, 0}, access_);
      MPSGraphTensorData* data =
          [[MPSGraphTensorData alloc] initWithMTLBuffer:buffer
                                                  shape:port.shape
                                               dataType:mps_type(port.stored.dtype)];
      [all addObject:made(data, "a tensor")];
    }
    batch.keep(all);
    return all;
  }

  // Into those of inputs, and out of those of results.
  void copy_stand_ins(Batch& batch) const {
    for (const auto& [port, place, stand_in] : arrays_) {
      if (stand_in) {
        const steps::Place other{stand_in->handle, 0};
        const steps::Place from = access_ == Access::Read ? place : other;
        const steps::Place to = access_ == Access::Read ? other : place;
        batch.copy(batch.use(from, Access::Read), from.offset, batch.use(to, Access::Write),
                   to.offset, port.stored.bytes());
      }
    }
  }

 private:
  struct Bound {
    const Port& port;
    steps::Place place;
    std::shared_ptr<Buffer> stand_in;
  };

  const Access access_;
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
    const Binding inputs(device_, inputs_, frame, Access::Read);
    const Binding outputs(device_, outputs_, frame, Access::Write);
    queue_.encode([&](Batch& batch) {
      const std::shared_ptr<FirstError> errors = batch.errors();
      MPSGraphExecutableExecutionDescriptor* descriptor =
          [MPSGraphExecutableExecutionDescriptor new];
      descriptor.completionHandler = ^(NSArray<MPSGraphTensorData*>*, NSError* error) {
        errors->note(error);
      };
      inputs.copy_stand_ins(batch);
      [executable_ encodeToCommandBuffer:batch.commands()
                             inputsArray:inputs.data(batch)
                            resultsArray:outputs.data(batch)
                     executionDescriptor:descriptor];
      outputs.copy_stand_ins(batch);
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
