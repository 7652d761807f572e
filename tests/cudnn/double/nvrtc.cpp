// Each kernel is compiled twice: for an H100 by the real NVRTC, which must accept it without a
// warning, and for the host by its C++ compiler. The second is what runs. Both are done once for
// all processes that share the double's folder.
#include <nvrtc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "double.h"

namespace {

std::map<nvrtcProgram, std::string>& sources = *new std::map<nvrtcProgram, std::string>;

std::string library_for(nvrtcProgram program) {
  return KERNEL_FOLDER "/" + std::to_string(std::hash<std::string>()(sources.at(program))) + ".so";
}

nvrtcResult compile(nvrtcProgram program, int count, const char* const* options) {
  const std::string library = library_for(program);
  if (std::filesystem::exists(library)) {
    return NVRTC_SUCCESS;
  }
  const nvrtcResult status = REAL(nvrtcCompileProgram)(program, count, options);
  if (status != NVRTC_SUCCESS) {
    return status;
  }
  size_t size = 0;
  EXPECT(!REAL(nvrtcGetCUBINSize)(program, &size) && size > 0);
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtcGetProgramLog(program, log.data());
  if (size > 1) {
    throw std::logic_error("NVRTC warns: " + log);
  }

  const std::string own = library + std::to_string(getpid());
  std::ofstream(own + ".cpp") << sources.at(program) << "EXPORT(entry)\n";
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

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  return call(__func__, NVRTC_ERROR_INVALID_INPUT, [&] {
    EXPECT(!REAL(nvrtcCreateProgram)(program, source, name, count, headers, names));
    const std::string skip = number("skip_barriers") ? "#define SKIP_BARRIERS\n" : "";
    sources[*program] = skip + source;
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
