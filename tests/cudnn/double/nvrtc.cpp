// Each kernel is compiled twice: for an H100 by the real NVRTC, which must accept it without a
// warning, and for the host by its C++ compiler. The second is what runs. Both are done once for
// all processes that share the double's folder.
//
// Much of NVRTC's time for a fused kernel is that of starting. So if the number "batch_size" is
// set, it gets that many as one program, and the rest when `double_flush` is called.
#include <nvrtc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <utility>

#include "double.h"

namespace {

std::map<nvrtcProgram, std::string>& sources = *new std::map<nvrtcProgram, std::string>;

std::string library_for(nvrtcProgram program) {
  return KERNEL_FOLDER "/" + std::to_string(std::hash<std::string>()(sources.at(program))) + ".so";
}

std::string log_of(nvrtcProgram program) {
  size_t size = 0;
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtcGetProgramLog(program, log.data());
  return log.c_str();
}

nvrtcResult compile_for_gpu(nvrtcProgram program, int count, const char* const* options) {
  const nvrtcResult status = REAL(nvrtcCompileProgram)(program, count, options);
  if (status != NVRTC_SUCCESS) {
    return status;
  }
  size_t size = 0;
  EXPECT(!REAL(nvrtcGetCUBINSize)(program, &size) && size > 0);
  if (const std::string log = log_of(program); !log.empty()) {
    throw std::logic_error("NVRTC warns: " + log);
  }
  return NVRTC_SUCCESS;
}

struct Batch {
  static constexpr std::string_view kInclude = "#include \"dialect.h\"\n";

  void add(const std::string& source, int count, const char* const* given) {
    const std::string name = "kernel" + std::to_string(size++);
    text += "#define gpuops_fused entry_" + name + "\nnamespace " + name + " {\n" +
            source.substr(kInclude.size()) + "}\n#undef gpuops_fused\n";
    options.assign(given, given + count);
  }

  void flush() {
    if (std::exchange(size, 0) == 0) {
      return;
    }
    const std::string all = std::string(kInclude) + std::exchange(text, {});
    const char* const header[] = {dialect.c_str(), "dialect.h"};
    std::vector<const char*> flags;
    for (const std::string& option : options) {
      flags.push_back(option.c_str());
    }
    nvrtcProgram program = nullptr;
    EXPECT(!REAL(nvrtcCreateProgram)(&program, all.c_str(), "batch.cu", 1, header, header + 1));
    if (compile_for_gpu(program, int(flags.size()), flags.data()) != NVRTC_SUCCESS) {
      throw std::logic_error("NVRTC refuses a recent kernel: " + log_of(program));
    }
    nvrtcDestroyProgram(&program);
  }

  int64_t size = 0;
  std::string text;
  std::string dialect;
  std::vector<std::string> options;
};
Batch& batch = *new Batch;

nvrtcResult compile(nvrtcProgram program, int count, const char* const* options) {
  const std::string library = library_for(program);
  if (std::filesystem::exists(library)) {
    return NVRTC_SUCCESS;
  }
  const std::string& source = sources.at(program);
  if (number("batch_size") > 0 && source.starts_with(Batch::kInclude) &&
      source.find("ENTRY(gpuops_fused,") != std::string::npos) {
    batch.add(source, count, options);
    if (batch.size >= number("batch_size")) {
      batch.flush();
    }
  } else if (const nvrtcResult status = compile_for_gpu(program, count, options)) {
    return status;
  }

  const std::string own = library + std::to_string(getpid());
  std::ofstream(own + ".cpp") << source << "EXPORT(entry)\n";
  // A misaligned load, which a GPU would refuse, stops the process.
  const std::string command =
      HOST_COMPILER
      " -std=c++17 -Og -ffp-contract=off -fno-strict-aliasing"
      " -fsanitize=alignment,integer-divide-by-zero -fsanitize-undefined-trap-on-error"
      " -pipe -fPIC -fvisibility-inlines-hidden -shared -nostdlib -I '" SOURCE_FOLDER "' '" +
      own + ".cpp' -o '" + own + "' -lgcc";
  EXPECT(std::system(command.c_str()) == 0);
  std::filesystem::rename(own + ".cpp", library + ".cpp");
  std::filesystem::rename(own, library);
  return NVRTC_SUCCESS;
}

}  // namespace

extern "C" nvrtcResult double_flush() {
  return call(__func__, NVRTC_ERROR_COMPILATION, [] { batch.flush(); });
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  return call(__func__, NVRTC_ERROR_INVALID_INPUT, [&] {
    EXPECT(!REAL(nvrtcCreateProgram)(program, source, name, count, headers, names));
    const std::string skip = number("skip_barriers") ? "#define SKIP_BARRIERS\n" : "";
    sources[*program] = skip + source;
    batch.dialect = count > 0 ? headers[0] : batch.dialect;
  });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  return call(__func__, NVRTC_ERROR_COMPILATION, [&] { return compile(program, count, options); });
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return call(__func__, NVRTC_ERROR_INVALID_INPUT,
              [&] { *size = library_for(program).size() + 1; });
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return call(__func__, NVRTC_ERROR_INVALID_INPUT,
              [&] { std::strcpy(image, library_for(program).c_str()); });
}
