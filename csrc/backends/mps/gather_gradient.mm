// The gradient of `take` through MPSNDArrayBinaryPrimaryGradientKernel.
#include "backends/mps/encoding.h"
#include "backends/mps/queue.h"

namespace gpuops::mps {
namespace {

// The middle of three, whether they are counted from the slowest or, as here, from the fastest.
constexpr NSUInteger kAxis = 1;

class GatherGradient {
 public:
  GatherGradient(Queue& queue, const GatherGradientOperands& operands)
      : queue_(queue),
        operands_(operands),
        forward_(made([[MPSNDArrayGather alloc] initWithDevice:queue.device()], "a gather")),
        backward_(made([[MPSNDArrayGatherGradient alloc] initWithDevice:queue.device()],
                       "a gather's gradient")) {
    forward_.axis = kAxis;
  }

  void run(const steps::Frame& frame) const {
    queue_.encode([&](Batch& batch) {
      // The gradient does not depend on the values that were gathered, so zeros stand for them.
      MPSNDArray* source = imported(batch, frame, operands_.zeros);
      MPSNDArray* indices = imported(batch, frame, operands_.indices);
      MPSState* state = gather(batch, source, indices);
      // Apple does not say that the kernel clears its destination.
      MPSNDArray* result = imported(batch, frame, operands_.zeros);
      MPSNDArray* gradient = imported(batch, frame, operands_.gradient);
      [backward_ encodeToCommandBuffer:batch.commands()
                    primarySourceArray:source
                  secondarySourceArray:indices
                        sourceGradient:gradient
                         gradientState:state
                      destinationArray:result];
      const steps::Place place = frame.place(operands_.result);
      [result exportDataWithCommandBuffer:batch.commands()
                                 toBuffer:batch.use(place, Access::Write)
                      destinationDataType:result.dataType
                                   offset:place.offset
                               rowStrides:nullptr];
    });
  }

 private:
  // Only the state that a forward gather leaves can tell the gradient its axis.
  MPSState* gather(Batch& batch, MPSNDArray* source, MPSNDArray* indices) const {
    MPSNDArray* gathered = new_array(batch, operands_.gradient);
    MPSState* state = made([forward_ resultStateForSourceArrays:@[ source, indices ]
                                                   sourceStates:nil
                                               destinationArray:gathered],
                           "a gather's state");
    [forward_ encodeToCommandBuffer:batch.commands()
                 primarySourceArray:source
               secondarySourceArray:indices
                        resultState:state
                   destinationArray:gathered];
    batch.keep(state);
    return state;
  }

  MPSNDArray* new_array(Batch& batch, const TensorType& type) const {
    MPSNDArrayDescriptor* descriptor =
        [MPSNDArrayDescriptor descriptorWithDataType:mps_type(type.dtype)
                                               shape:mps_shape(type.shape)];
    MPSNDArray* array =
        made([[MPSNDArray alloc] initWithDevice:queue_.device() descriptor:descriptor], "an array");
    batch.keep(array);
    return array;
  }

  // Before macOS 15, an MPSNDArray cannot lie in a buffer of ours.
  MPSNDArray* imported(Batch& batch, const steps::Frame& frame,
                       const steps::Operand& operand) const {
    MPSNDArray* array = new_array(batch, operand);
    const steps::Place place = frame.place(operand);
    [array importDataWithCommandBuffer:batch.commands()
                            fromBuffer:batch.use(place, Access::Read)
                        sourceDataType:array.dataType
                                offset:place.offset
                            rowStrides:nullptr];
    return array;
  }

  Queue& queue_;
  const GatherGradientOperands operands_;
  MPSNDArrayGather* forward_;
  MPSNDArrayBinaryPrimaryGradientKernel* backward_;
};

}  // namespace

steps::Run make_gather_gradient(Queue& queue, const GatherGradientOperands& operands) {
  const auto kernel = share<GatherGradient>(queue, operands);
  return [kernel](const steps::Frame& frame) { kernel->run(frame); };
}

}  // namespace gpuops::mps
