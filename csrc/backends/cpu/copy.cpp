#include "backends/cpu/copy.h"

#include "backends/cpu/threads.h"

namespace gpuops::cpu {

StridedCopy::StridedCopy(const Kernels& kernels, const Layout& from, const Layout& to)
    : kernel_(copy_kernel(kernels, size_of(to.dtype))),
      element_bytes_(size_of(to.dtype)),
      work_(4.0 * double(to.bytes()) / double(kernels.vector_bytes)),
      tiling_(to.shape, std::array{to.strides, from.strides}, 16384) {}

void StridedCopy::run(const void* from, void* to) const {
  const Tiling::Walk& destination = tiling_.walk(0);
  const Tiling::Walk& source = tiling_.walk(1);
  parallel_ranges(tiling_.grid().product(), work_, [&](Range range) {
    tiling_.for_each(range.begin, range.end, [&](const Tiling::Tile& tile) {
      kernel_({static_cast<const std::byte*>(from) + dot(tile.index, source.grid) * element_bytes_,
               source.row, source.column,
               static_cast<std::byte*>(to) + dot(tile.index, destination.grid) * element_bytes_,
               destination.row, destination.column, tile.rows, tile.columns});
    });
  });
}

}  // namespace gpuops::cpu
