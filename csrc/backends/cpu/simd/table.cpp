#include "backends/cpu/simd/vector.h"

namespace gpuops::cpu::GPUOPS_ISA {

void add_all(Kernels& kernels) {
  kernels.vector_bytes = sizeof(Vector<float>);
  kernels.panel_vectors = kPanelVectors;
  add_copy(kernels);
  add_ctc(kernels);
  add_elementwise(kernels);
  add_fold(kernels);
  add_gemm(kernels);
  add_phrases(kernels);
  add_pool(kernels);
  add_quantized(kernels);
  add_quantized_winograd(kernels);
  add_rnn(kernels);
  add_rows(kernels);
  add_stencil(kernels);
  add_winograd(kernels);
}

}  // namespace gpuops::cpu::GPUOPS_ISA
