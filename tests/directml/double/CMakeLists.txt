# A stand-in for DXCore, Direct3D 12 and DirectML. It shares no code with gpuops.
cmake_minimum_required(VERSION 3.24)
project(directml_double LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
set(HEADERS "" CACHE PATH "The include folder of Microsoft's DirectX-Headers")

find_package(Python 3.14 REQUIRED COMPONENTS Interpreter)
add_custom_command(OUTPUT stubs.h DEPENDS make_stubs.py
                   COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/make_stubs.py ${HEADERS} stubs.h)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(double SHARED ${sources} stubs.h)
target_include_directories(double SYSTEM PRIVATE ${HEADERS} ${HEADERS}/directx ${HEADERS}/wsl/stubs
                           ${PROJECT_BINARY_DIR})
target_compile_options(double PRIVATE -Wall -Wextra -Wno-missing-field-initializers -O2
                       -ftree-vectorize -fvect-cost-model=dynamic -march=native)
target_precompile_headers(double PRIVATE common.h)
