// Compiles a shader's own source for the CPU, and runs it.
#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>

#include "kernels/lanes.h"
#include "metal.h"

using namespace test_double;

namespace {

constexpr size_t kSlots = 31;

// Takes the address and the length of what is in each slot, and returns whether they will do.
using Entry = bool (*)(const host_lanes::HostLane*, char* const*, const size_t*);

std::string contents_of(const std::filesystem::path& path) {
  return (std::stringstream() << std::ifstream(path).rdbuf()).str();
}

// A function that gives the kernel each argument that its attribute asks for.
std::string caller_of(const std::string& name, const std::string& parameters) {
  static const std::regex parameter(R"(\s*([^,]+) \w+ \[\[(\w+)\(?(\d*)\)?\]\])");
  std::string checks;
  std::string arguments;
  for (std::sregex_iterator match(parameters.begin(), parameters.end(), parameter), end;
       match != end; ++match) {
    const std::string type = match->str(1);
    const std::string attribute = match->str(2);
    const std::string slot = '[' + match->str(3) + ']';
    arguments += arguments.empty() ? "" : ", ";
    if (attribute != "buffer") {
      const std::map<std::string, std::string> positions{
          {"thread_position_in_threadgroup", "index"}, {"threadgroup_position_in_grid", "block"}};
      arguments += "this_thread->" + positions.at(attribute);
      continue;
    }
    check(std::stoul(match->str(3)) < kSlots, "a shader has 31 slots for buffers");
    check(type.starts_with("device ") || type.starts_with("constant "),
          "a buffer needs an address space");
    const bool is_reference = type.ends_with('&');
    checks += " || lengths" + slot + " < sizeof(" + (is_reference ? type : "char") + ')';
    arguments += '(' + type + ')' + (is_reference ? "*slots" : "slots") + slot;
  }
  return "extern \"C\" __attribute__((visibility(\"default\"))) bool call_" + name +
         "(const Thread* own, char* const* slots, const unsigned long* lengths) {\n"
         "if (false" +
         checks + ") return false;\nthis_thread = own;\n" + name + '(' + arguments +
         ");\nreturn true;\n}\n";
}

// Clang cannot check these as Metal does. In a pointer's type, no space comes before the star.
void check_address_spaces(const std::string& source) {
  static const std::regex pointer(R"((\w+ )?(const )?((un)?signed )?\w+(<[\w, ]+>)?\*)");
  static const std::regex qualified("(DEVICE|SHARED|device|threadgroup) .*");
  for (std::sregex_iterator match(source.begin(), source.end(), pointer), end; match != end;
       ++match) {
    check(std::regex_match(match->str(), qualified), match->str() + " needs an address space");
  }
}

std::string as_cpp(const std::string& source) {
  static const std::regex signature(R"(kernel void (\w+)\(([^{]*)\) \{)");
  static const std::regex shared_array(R"(threadgroup (\w+) (\w+)\[(.*)\];)");
  const size_t start = source.rfind("kernel void");
  const std::string kernel = source.substr(start);
  std::smatch match;
  check(std::regex_search(kernel, match, signature), "a library needs a kernel");
  return source.substr(0, start) +
         std::regex_replace(kernel, shared_array,
                            "static_assert(sizeof($1[$3]) <= 16384, \"\"); "
                            "$1* $2 = ($1*)this_thread->memory;") +
         caller_of(match[1], match[2]);
}

}  // namespace

@implementation MTLCompileOptions
- (instancetype)init {
  self.fastMathEnabled = YES;
  return self;
}
@end

// A library, its function and the pipeline of that are one object here.
@interface DoubleShader : NSObject <MTLLibrary, MTLFunction, MTLComputePipelineState>
@property(nonatomic) void* handle;
@property(nonatomic) Entry entry;
@end

@implementation DoubleShader
- (id<MTLFunction>)newFunctionWithName:(NSString*)name {
  const std::string symbol = std::string("call_") + name.UTF8String;
  self.entry = reinterpret_cast<Entry>(dlsym(self.handle, symbol.c_str()));
  return self.entry ? self : nil;
}
- (NSUInteger)maxTotalThreadsPerThreadgroup {
  return host_lanes::Block::kLanes;
}
@end

@implementation DoubleComputeEncoder {
  DoubleShader* _shader;
  std::map<size_t, std::pair<id<MTLBuffer>, size_t>> _slots;  // Each with its offset.
}
- (void)setComputePipelineState:(id<MTLComputePipelineState>)state {
  _shader = (DoubleShader*)state;
  _slots.clear();  // Metal keeps them, but then a slot that was forgotten would go unnoticed.
}
- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  check(index < kSlots && offset < buffer.length, "a binding must be inside its slots and buffer");
  _slots[index] = {buffer, offset};
}
- (void)setBytes:(const void*)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {
  check(length <= 4096, "setBytes takes at most 4 KB");
  const id<MTLBuffer> copy = [MTLCreateSystemDefaultDevice() newBufferWithLength:length options:{}];
  std::memcpy(copy.contents, bytes, length);
  [self setBuffer:copy offset:0 atIndex:index];
}
- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {
  check(groups.width > 0 && groups.height * groups.depth * threads.height * threads.depth == 1 &&
            threads.width == host_lanes::Block::kLanes,
        "only a row of full threadgroups is modelled");
  count("dispatches");
  [self.commands add:[entry = _shader.entry, slots = _slots, groups] {
    char* addresses[kSlots] = {};
    size_t lengths[kSlots] = {};
    for (const auto& [index, slot] : slots) {
      addresses[index] = static_cast<char*>(slot.first.contents) + slot.second;
      lengths[index] = slot.first.length - slot.second;
    }
    bool is_bound = true;
    host_lanes::Block::run(groups.width, [&](const host_lanes::HostLane* lane) {
      is_bound = entry(lane, addresses, lengths);
    });
    check(is_bound, "each of a shader's buffers must be bound, and long enough");
  }];
}
@end

id<MTLLibrary> test_double::compile_library(const std::string& source, MTLCompileOptions* options,
                                            NSError** error) {
  check(!options.fastMathEnabled, "fast math loses NaN and infinity");
  const std::string code = as_cpp(source);
  const size_t hash = std::hash<std::string>()(code + contents_of(SHADER_INCLUDES "/metal_stdlib"));
  const std::string library = SHADER_CACHE "/" + std::to_string(hash) + ".so";
  if (!std::filesystem::exists(library)) {
    check_address_spaces(source);
    // Other processes and threads share the folder.
    const std::string own = library + '.' + std::to_string(gettid());
    std::filesystem::create_directories(SHADER_CACHE);
    std::ofstream(own + ".cpp") << code;
    // Metal 3 is based on C++14.
    const std::string command =
        SHADER_COMPILER " -std=c++14 -O1 -fPIC -shared -fvisibility=hidden -nostdinc"
                        " -nostdlib++ -fno-exceptions -fno-strict-aliasing -Werror"
                        " -Wdouble-promotion -Wno-unknown-attributes -I'" SHADER_INCLUDES "' '" +
        own + ".cpp' -o '" + own + "' 2> '" + own + ".log'";
    if (std::system(command.c_str()) != 0) {
      *error = make_error(contents_of(own + ".log"));
      return nil;
    }
    std::filesystem::rename(own, library);
  }
  DoubleShader* shader = [DoubleShader new];
  shader.handle = dlopen(library.c_str(), RTLD_NOW);
  check(shader.handle, "a shader must link");
  return shader;
}
