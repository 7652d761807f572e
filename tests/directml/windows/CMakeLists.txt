# Compiles the whole native module for Windows with MinGW. Nothing is linked or run.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
project(gpuops_for_windows LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
set(HEADERS "" CACHE PATH "The include folder of Microsoft's DirectX-Headers")
set(BUILD "" CACHE PATH "A build folder of gpuops, for the headers that it fetched and wrote")
set(Python_EXECUTABLE python CACHE STRING "A Python that has the build requirements")

get_filename_component(root ../../.. ABSOLUTE)
include(${root}/cmake/python_package.cmake)
include(${root}/cmake/dlpack.cmake)
include(${root}/cmake/xsimd.cmake)
find_python_package(pybind11_folder pybind11)

# This machine's Python headers, with a configuration for Windows.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'))"
                OUTPUT_VARIABLE python_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
file(COPY ${python_headers}/ DESTINATION python PATTERN pyconfig.h EXCLUDE)
configure_file(pyconfig.h python/pyconfig.h COPYONLY)

include_directories(${root}/csrc)
include_directories(SYSTEM ${HEADERS} ${HEADERS}/directx ${pybind11_folder}/include
                    ${PROJECT_BINARY_DIR}/python ${BUILD}/embedded
                    ${BUILD}/nvidia/nvidia/cudnn_jit/include ${BUILD}/nvidia/nvidia/cu13/include)
link_libraries(xsimd dlpack)
add_compile_definitions(GPUOPS_HAS_CUDNN GPUOPS_HAS_DIRECTML GPUOPS_ISA=sse GPUOPS_VERSION="0")
# Pedantic, so that no GNU extension gets in that MSVC would refuse.
add_compile_options(-Wall -Wextra -Wpedantic -Wno-missing-field-initializers -Wno-psabi -Wa,-mbig-obj)

# Each folder is one unit, as in a wheel's build.
foreach(folder core ops passes bindings backends backends/steps backends/cpu backends/cpu/bands
        backends/cpu/conv backends/cpu/rnn backends/kernels backends/cudnn backends/directml
        backends/directml/graph backends/directml/runtime)
  string(REPLACE / _ name ${folder})
  file(GLOB sources ${root}/csrc/${folder}/*.cpp)
  add_library(${name} OBJECT ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()

file(GLOB sources ${root}/csrc/backends/cpu/simd/*.cpp)
add_library(simd OBJECT ${sources})
target_precompile_headers(simd PRIVATE <xsimd/xsimd.hpp>)
