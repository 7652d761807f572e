// A tensor of an MPSGraph, as the double keeps it.
#pragma once

#import <MetalPerformanceShadersGraph/MetalPerformanceShadersGraph.h>

#include "metal.h"

namespace test_double {

using Arguments = std::vector<const Array*>;
using Compute = std::function<Array(const Arguments&)>;

}  // namespace test_double

@interface MPSGraphTensor () {
 @public
  test_double::Shape _sizes;
  std::vector<MPSGraphTensor*> _arguments;
  test_double::Compute _compute;  // Empty for a placeholder.
}
@property(nonatomic, readwrite) MPSDataType dataType;
@end

namespace test_double {

MPSGraphTensor* make_tensor(MPSDataType type, const Shape& shape,
                            const std::vector<MPSGraphTensor*>& arguments, Compute compute);
// MPS converts nothing. Nor does it promise that halves accumulate in float32, as the library does.
void check_float32(const std::vector<MPSGraphTensor*>& tensors);

}  // namespace test_double
