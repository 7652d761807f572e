#include "backends/cpu/plan.h"

#include "backends/cpu/memory.h"

namespace gpuops::cpu {

Tensors CpuPlan::run(std::span<const Tensor> inputs) const {
  constexpr size_t kFewStorages = 32;
  std::byte* few[kFewStorages];
  std::vector<std::byte*> many(storages.size() > kFewStorages ? storages.size() : 0);
  std::byte** bases = many.empty() ? few : many.data();

  const Memory arena(arena_bytes);
  for (size_t index = 0; index < storages.size(); ++index) {
    const Storage& storage = storages[index];
    if (storage.kind == Storage::Kind::Input) {
      bases[index] = inputs[index].data();
    } else if (storage.kind == Storage::Kind::Constant) {
      bases[index] = reinterpret_cast<std::byte*>(const_cast<int64_t*>(&constants[storage.offset]));
    } else if (storage.kind == Storage::Kind::Temporary) {
      bases[index] = arena.data() + storage.offset;
    }
  }
  Tensors outputs;
  outputs.reserve(results.size());
  for (const Operand& result : results) {
    if (storages[result.storage].kind == Storage::Kind::Input) {
      const Tensor& input = inputs[result.storage];
      outputs.push_back({result, input.buffer, input.offset + result.offset});
    } else {
      outputs.push_back({result, host().allocate(storages[result.storage].bytes)});
      bases[result.storage] = outputs.back().data();
    }
  }

  const Frame frame{bases, inputs};
  for (const Step& step : steps) {
    step.run(frame);
  }
  return outputs;
}

std::vector<std::string> CpuPlan::explain() const {
  std::vector<std::string> lines;
  for (const Step& step : steps) {
    lines.push_back(step.description);
  }
  return lines;
}

void CpuPlan::pack_arena() {
  // The odd number of cache lines keeps equal arrays from falling into the same cache sets.
  const auto footprint = [](const Storage* storage) { return round_up(storage->bytes, 128) + 64; };
  std::vector<const Storage*> live;    // By offset.
  for (Storage& storage : storages) {  // These are in order of their first step.
    if (storage.kind != Storage::Kind::Temporary) {
      continue;
    }
    std::erase_if(live,
                  [&](const Storage* other) { return other->last_step < storage.first_step; });
    const auto replaced = std::ranges::find_if(live, [&](const Storage* other) {
      return other->last_step == storage.first_step &&
             std::ranges::count(storage.may_replace, other - storages.data());
    });
    if (replaced != live.end()) {
      storage.offset = std::exchange(*replaced, &storage)->offset;
      continue;
    }
    auto next = live.begin();
    for (; next != live.end() && storage.offset + footprint(&storage) > (*next)->offset; ++next) {
      storage.offset = (*next)->offset + footprint(*next);
    }
    live.insert(next, &storage);
    arena_bytes = std::max(arena_bytes, storage.offset + footprint(&storage));
  }
}

}  // namespace gpuops::cpu
