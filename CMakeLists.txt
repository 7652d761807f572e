cmake_minimum_required(VERSION 3.24)
project(gpuops VERSION 0.1.0 LANGUAGES CXX)

option(GPUOPS_WARNINGS_AS_ERRORS "Fail the build on any compiler warning" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${GPUOPS_WARNINGS_AS_ERRORS})
# Keeps pybind11 from turning on link-time optimisation, which would mix the instruction sets.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# Older than the package asks for, so that the GPU check can build.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
include(cmake/python_package.cmake)
include(cmake/dlpack.cmake)
include(cmake/xsimd.cmake)
include(cmake/units.cmake)

include_directories(csrc)
if(MSVC)
  add_compile_options(/W3 /bigobj)
else()
  # Without contraction, a result does not depend on which multiplications the compiler fuses.
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -ffp-contract=off
                      $<$<CONFIG:Release>:-O2>)
endif()

file(GLOB library_sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/ops/*.cpp csrc/passes/*.cpp
     csrc/backends/*.cpp csrc/backends/steps/*.cpp csrc/backends/cpu/*.cpp
     csrc/backends/cpu/bands/*.cpp csrc/backends/cpu/conv/*.cpp csrc/backends/cpu/rnn/*.cpp)
add_library(gpuops_library OBJECT ${library_sources})
target_link_libraries(gpuops_library PRIVATE xsimd Threads::Threads)
share_headers(gpuops_library <atomic> <cmath> <functional> <map> <unordered_set>
              csrc/core/dispatch.h)

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
pybind11_add_module(_native ${binding_sources})
target_link_libraries(_native PRIVATE gpuops_library dlpack Threads::Threads)
target_compile_definitions(_native PRIVATE GPUOPS_VERSION="${PROJECT_VERSION}")
# Most of each file's time is pybind11's, and a precompiled header saves less than it costs.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

include(cmake/backends.cmake)
include(cmake/instruction_sets.cmake)
include(cmake/notices.cmake)

install(TARGETS _native DESTINATION gpuops)
