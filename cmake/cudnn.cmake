# The cuDNN back end. It needs NVIDIA's headers and no more: its libraries are loaded at run time.
if(APPLE)
  set(cudnn_by_default OFF)
else()
  set(cudnn_by_default ON)
endif()
option(GPUOPS_CUDNN "Build the back end for NVIDIA GPUs" ${cudnn_by_default})
set(GPUOPS_CUDA_HEADERS "" CACHE STRING
    "Folders that hold cuda.h and cudnn.h, separated by commas. If empty, pip fetches them")
if(NOT GPUOPS_CUDNN)
  return()
endif()

if(GPUOPS_CUDA_HEADERS)
  string(REPLACE "," ";" cuda_headers "${GPUOPS_CUDA_HEADERS}")
else()
  # These packages cannot be build requirements, since cuDNN's depends on 500 MB of libraries. The
  # headers are the same on every platform, and only Linux has all three. cuDNN's stays at 9.19,
  # since the newest is five times as large.
  set(nvidia_folder "${PROJECT_BINARY_DIR}/nvidia")
  set(cuda_headers "${nvidia_folder}/nvidia/cudnn_jit/include"
                   "${nvidia_folder}/nvidia/cu13/include")
  set(pins "${CMAKE_CURRENT_LIST_DIR}/nvidia-headers.txt")
  if("${pins}" IS_NEWER_THAN "${nvidia_folder}/nvidia/cudnn_jit/include/cudnn.h")
    file(REMOVE_RECURSE "${nvidia_folder}")
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -m pip install --quiet --no-deps --only-binary=:all:
              --platform manylinux_2_27_x86_64 --platform manylinux2014_x86_64
              --target "${nvidia_folder}" --requirement "${pins}"
      RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR "pip could not fetch NVIDIA's headers. Name their folders with "
                          "-Ccmake.define.GPUOPS_CUDA_HEADERS=..., or build without NVIDIA GPUs "
                          "with -Ccmake.define.GPUOPS_CUDNN=OFF.")
    endif()
  endif()
endif()

file(GLOB cudnn_sources CONFIGURE_DEPENDS csrc/backends/cudnn/*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/backends/cudnn/source/*.h)
add_shared_kernels()
add_backend(cudnn ${cudnn_sources})
target_include_directories(backend_cudnn SYSTEM PRIVATE ${cuda_headers})
share_headers(backend_cudnn <cuda.h> <cudnn.h>)
embed_sources(backend_cudnn cuda_sources.h kCudaSources ${cuda_sources})
