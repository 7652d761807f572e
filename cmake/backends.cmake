# The GPU back ends. Each has a file here, which decides whether it is built.

# Defines the object library `backend_<name>`, links it, and tells the registry.
function(add_backend name)
  add_library(backend_${name} OBJECT ${ARGN})
  share_headers(backend_${name} csrc/backends/steps/nodes.h)
  target_link_libraries(_native PRIVATE backend_${name} ${CMAKE_DL_LIBS})
  string(TOUPPER ${name} upper)
  set_property(SOURCE csrc/backends/registry.cpp APPEND PROPERTY COMPILE_DEFINITIONS
               GPUOPS_HAS_${upper})
  set_property(SOURCE csrc/backends/registry.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# Writes the header `<header>` for a target. It defines `variable` as pairs of each file's name,
# without its ending, and its contents.
function(embed_sources target header variable)
  set(entries "")
  foreach(file ${ARGN})
    get_filename_component(name ${file} NAME_WE)
    file(READ ${file} contents)
    # MSVC limits the length of each piece of a string.
    string(REPLACE "\n\n" "\n\n)source\" R\"source(" contents "${contents}")
    string(APPEND entries "{\"${name}\", R\"source(${contents})source\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  set(folder "${PROJECT_BINARY_DIR}/embedded")
  set(contents "constexpr std::pair<const char*, const char*> ${variable}[] = {\n${entries}};\n")
  file(CONFIGURE OUTPUT "${folder}/${header}" CONTENT "@contents@" @ONLY)
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()

# For a back end that uses csrc/backends/kernels.
function(add_shared_kernels)
  if(NOT TARGET backend_kernels)
    file(GLOB sources CONFIGURE_DEPENDS csrc/backends/kernels/*.cpp)
    file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/backends/kernels/source/*.h)
    add_backend(kernels ${sources})
    embed_sources(backend_kernels kernel_sources.h kKernelSources ${kernel_sources})
  endif()
endfunction()

include(cmake/cudnn.cmake)
include(cmake/directml.cmake)
include(cmake/mps.cmake)
