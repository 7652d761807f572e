#include "backends/cpu/isa.h"

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "core/settings.h"

#if defined(__aarch64__) || defined(_M_ARM64)
#define GPUOPS_ARM 1
#ifdef __linux__
#include <sys/auxv.h>
#endif
#else
#include <xsimd/config/xsimd_cpuid.hpp>
#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif
#endif

namespace gpuops::cpu {

// clang-format off
namespace sse { void add_all(Kernels&); }
namespace avx2 { void add_all(Kernels&); }
namespace avx512 { void add_all(Kernels&); }
namespace avx512_vnni { void add_quantized(Kernels&); }
namespace neon { void add_all(Kernels&); }
namespace neon_dot { void add_quantized(Kernels&); }
// clang-format on

namespace {

struct InstructionSet {
  const char* name;
  bool is_available;
  void (*add)(Kernels&);  // Overwrites entries of the set before.
};

#ifdef GPUOPS_ARM

std::vector<InstructionSet> known_sets() {
#if defined(__linux__)
  const bool has_dot_products = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
  const bool has_dot_products = true;
#else
  const bool has_dot_products = false;
#endif
  return {{"neon", true, neon::add_all}, {"neon_dot", has_dot_products, neon_dot::add_quantized}};
}

std::string read_processor_name() {
  std::string id;
  std::ifstream("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") >> id;
  return id.empty() ? "Arm" : "Arm " + id;
}

#else

std::vector<InstructionSet> known_sets() {
  const auto has = xsimd::available_architectures();
  const bool has_avx512 = has.avx512bw && has.avx512dq && has.avx512cd;
  return {{"sse", true, sse::add_all},
          {"avx2", has.avx2 && has.fma3_avx2, avx2::add_all},
          {"avx512", has_avx512, avx512::add_all},
          {"avx512_vnni", has_avx512 && has.avx512vnni_bw, avx512_vnni::add_quantized}};
}

std::string read_processor_name() {
  char name[49] = {};
  for (unsigned part = 0; part < 3; ++part) {
    int words[4];
#ifdef _MSC_VER
    __cpuid(words, 0x80000002 + part);
#else
    __cpuid(0x80000002 + part, words[0], words[1], words[2], words[3]);
#endif
    std::memcpy(name + part * sizeof words, words, sizeof words);
  }
  const std::string padded = name;
  return padded.substr(0, padded.find_last_not_of(' ') + 1);
}

#endif

const std::vector<Kernels>& available_kernels() {
  static const auto& tables = *new auto([] {
    std::vector<Kernels> result;
    Kernels kernels{};
    for (const InstructionSet& set : known_sets()) {
      if (!set.is_available) {
        break;
      }
      set.add(kernels);
      kernels.name = set.name;
      result.push_back(kernels);
    }
    return result;
  }());
  return tables;
}

const Kernels* capped_at(const std::string& cap) {
  const std::vector<InstructionSet> sets = known_sets();
  std::string names;
  for (size_t index = 0; index < sets.size(); ++index) {
    if (cap == sets[index].name) {
      return &available_kernels()[std::min(index, available_kernels().size() - 1)];
    }
    names += text(index ? ", " : "", sets[index].name);
  }
  fail(ErrorKind::Value, "GPUOPS_CPU_ISA must be one of ", names, ", got '", cap, "'");
}

std::atomic<const Kernels*> active;

}  // namespace

const Kernels& active_kernels() {
  if (!active) {
    const char* cap = std::getenv("GPUOPS_CPU_ISA");
    active = cap && *cap ? capped_at(cap) : &available_kernels().back();
  }
  return *active;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels& kernels : available_kernels()) {
    names.emplace_back(kernels.name);
  }
  return names;
}

void cap_instruction_set(const std::string& name) {
  active = capped_at(name);
  invalidate_plans();
}

const std::string& processor_name() {
  static const std::string& name = *new auto(read_processor_name());
  return name;
}

}  // namespace gpuops::cpu
