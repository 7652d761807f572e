#include "core/tensor.h"

#include "core/backend.h"
#include "core/element.h"

namespace gpuops {

Tensor Tensor::allocate(Backend& device, const Layout& dense_layout) {
  return {dense_layout, device.allocate(dense_layout.bytes())};
}

void write_number(Number number, DType dtype, void* destination) {
  visit_dtype(dtype, [&]<class T>(T) {
    *static_cast<T*>(destination) =
        std::visit([](auto value) { return convert_element<T>(value); }, number);
  });
}

}  // namespace gpuops
