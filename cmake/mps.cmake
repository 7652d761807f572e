# The Metal Performance Shaders back end. It is built by default for Apple silicon, unless the build
# has to run on a macOS before 14.
set(has_mps OFF)
if(APPLE AND "${CMAKE_OSX_ARCHITECTURES}" MATCHES "^(arm64)?$"
   AND "${CMAKE_OSX_ARCHITECTURES}${CMAKE_SYSTEM_PROCESSOR}" MATCHES "^arm64"
   AND CMAKE_SYSTEM_VERSION VERSION_GREATER_EQUAL 23 # Of Darwin.
   AND (NOT CMAKE_OSX_DEPLOYMENT_TARGET OR CMAKE_OSX_DEPLOYMENT_TARGET VERSION_GREATER_EQUAL 14))
  set(has_mps ON)
endif()
option(GPUOPS_MPS "Build the back end for Apple GPUs" ${has_mps})
set(GPUOPS_MPS_DOUBLE "" CACHE PATH "For tests: a folder that builds a stand-in for the frameworks")
if(NOT GPUOPS_MPS)
  return()
endif()

file(GLOB mps_sources CONFIGURE_DEPENDS csrc/backends/mps/*.cpp)
file(GLOB mps_objc_sources CONFIGURE_DEPENDS csrc/backends/mps/*.mm)
file(GLOB metal_sources CONFIGURE_DEPENDS csrc/backends/mps/source/*.h)
add_shared_kernels()
add_backend(mps ${mps_sources})
embed_sources(backend_mps metal_sources.h kMetalSources ${metal_sources})

set(CMAKE_OBJCXX_STANDARD 20)
set(CMAKE_OBJCXX_EXTENSIONS OFF)
set(CMAKE_OBJCXX_VISIBILITY_PRESET hidden)
if(GPUOPS_MPS_DOUBLE)
  add_subdirectory(${GPUOPS_MPS_DOUBLE} metal_double) # It compiles mps_objc_sources.
elseif(APPLE)
  enable_language(OBJCXX)
  add_library(backend_mps_objc OBJECT ${mps_objc_sources})
  target_compile_options(backend_mps_objc PRIVATE -fobjc-arc)
  # Without CoreGraphics, a program that has no window finds no default device.
  foreach(name CoreGraphics Foundation Metal MetalPerformanceShaders MetalPerformanceShadersGraph)
    target_link_libraries(backend_mps_objc PUBLIC "-framework ${name}")
  endforeach()
else()
  message(FATAL_ERROR "GPUOPS_MPS needs macOS")
endif()
target_link_libraries(_native PRIVATE backend_mps_objc)
