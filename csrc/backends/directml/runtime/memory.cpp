#include "backends/directml/runtime/memory.h"

#include "core/dims.h"
#include "core/error.h"

namespace gpuops::directml {
namespace {

D3D12_RESOURCE_STATES initial_state(D3D12_HEAP_TYPE heap) {
  if (heap == D3D12_HEAP_TYPE_UPLOAD) {
    return D3D12_RESOURCE_STATE_GENERIC_READ;
  }
  return heap == D3D12_HEAP_TYPE_READBACK ? D3D12_RESOURCE_STATE_COPY_DEST
                                          : D3D12_RESOURCE_STATE_COMMON;
}

}  // namespace

Memory MemoryPool::acquire(int64_t bytes) {
  try {
    const BufferPool::Block block = pool_.acquire(round_up(bytes, 4));
    return {static_cast<ID3D12Resource*>(block.handle),
            [this, block](ID3D12Resource*) { pool_.release(block); }};
  } catch (const Error&) {
    device_.check_not_removed();
    throw;
  }
}

void* MemoryPool::allocate(int64_t bytes) noexcept {
  const D3D12_HEAP_PROPERTIES properties{.Type = heap_};
  const D3D12_RESOURCE_DESC description{.Dimension = D3D12_RESOURCE_DIMENSION_BUFFER,
                                        .Width = static_cast<UINT64>(bytes),
                                        .Height = 1,
                                        .DepthOrArraySize = 1,
                                        .MipLevels = 1,
                                        .Format = DXGI_FORMAT_UNKNOWN,
                                        .SampleDesc = {.Count = 1},
                                        .Layout = D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
                                        .Flags = heap_ == D3D12_HEAP_TYPE_DEFAULT
                                                     ? D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS
                                                     : D3D12_RESOURCE_FLAG_NONE};
  ID3D12Resource* resource = nullptr;
  const HRESULT status = device_.direct3d().CreateCommittedResource(
      &properties, D3D12_HEAP_FLAG_NONE, &description, initial_state(heap_), nullptr,
      IID_PPV_ARGS(&resource));
  return SUCCEEDED(status) ? resource : nullptr;
}

void MemoryPool::free(BufferPool::Block block) noexcept {
  static_cast<ID3D12Resource*>(block.handle)->Release();
}

}  // namespace gpuops::directml
