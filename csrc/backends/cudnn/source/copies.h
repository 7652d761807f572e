// Each block copies one piece of one array.
FUNCTION void copy_many(Lane lane, const CopySizes& sizes) {
  int copy = 0;
  for (int step = 64; step > 0; step /= 2) {
    if (copy + step < sizes.count && sizes.first_block[copy + step] <= lane.block) {
      copy += step;
    }
  }
  const Long start = (lane.block - sizes.first_block[copy]) * kCopyBlockBytes;
  const Long from = sizes.from[copy] + start;
  const Long to = sizes.to[copy] + start;
  const int bytes = int(minimum(sizes.bytes[copy] - start, Long(kCopyBlockBytes)));

  typedef Pack<int, 4> Wide;
  const int packs = (from | to) % sizeof(Wide) == 0 ? bytes / sizeof(Wide) : 0;
  for (int index = lane.index; index < packs; index += kLanes) {
    ((Wide*)to)[index] = ((const Wide*)from)[index];
  }
  for (int index = packs * sizeof(Wide) + lane.index; index < bytes; index += kLanes) {
    ((char*)to)[index] = ((const char*)from)[index];
  }
}
