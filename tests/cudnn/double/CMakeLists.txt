# The GPU double. NVIDIA_FOLDER is the `nvidia` folder into which pip has put the real libraries.
cmake_minimum_required(VERSION 3.24)
project(gpu_double LANGUAGES CXX)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gpu_double SHARED ${sources})
target_compile_features(gpu_double PRIVATE cxx_std_20)
target_compile_options(gpu_double PRIVATE -O3 -march=native -U_FORTIFY_SOURCE -Wall -Wextra -Werror -Wno-missing-field-initializers)
target_include_directories(gpu_double PRIVATE ../../../csrc)
target_include_directories(gpu_double SYSTEM PRIVATE "${NVIDIA_FOLDER}/cudnn/include"
                           "${NVIDIA_FOLDER}/cu13/include")
target_precompile_headers(gpu_double PRIVATE double.h)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/kernels")
target_compile_definitions(
  gpu_double PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                     KERNEL_FOLDER="${PROJECT_BINARY_DIR}/kernels")
target_link_options(gpu_double PRIVATE -Wl,--no-as-needed -Wl,-Bsymbolic)
target_link_libraries(gpu_double PRIVATE "${NVIDIA_FOLDER}/cudnn/lib/libcudnn.so.9"
                      "${NVIDIA_FOLDER}/cu13/lib/libnvrtc.so.13" ${CMAKE_DL_LIBS})

# The real cuDNN offers the engines that it compiles only if it finds a driver. This is one whose
# every call says that it is a stub.
file(STRINGS "${NVIDIA_FOLDER}/cu13/include/cuda.h" lines REGEX "^(CUresult +CUDAAPI +)?cu|^ *#define cu")
string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]+" functions "${lines}")
list(REMOVE_DUPLICATES functions)
list(TRANSFORM functions REPLACE ".+" "extern \"C\" int \\0() { return 34@semicolon@ }\n")
list(JOIN functions "" functions)
string(REPLACE "@semicolon@" ";" functions "${functions}")
file(CONFIGURE OUTPUT stub.cpp CONTENT "@functions@" @ONLY)
add_library(cuda SHARED "${PROJECT_BINARY_DIR}/stub.cpp")
set_target_properties(cuda PROPERTIES SOVERSION 1)
