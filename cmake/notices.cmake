# Puts the notices of the headers that are compiled in beside the wheel's own licence.
if(NOT SKBUILD)
  return()
endif()

# HEADERS are patterns, which are tried in subfolders too. PACKAGE is the start of the name of a
# .dist-info folder; headers that did not come from a Python package have none.
function(add_notices name)
  cmake_parse_arguments(PARSE_ARGV 1 library "" PACKAGE HEADERS)
  file(GLOB_RECURSE headers ${library_HEADERS})
  set(licences "")
  if(library_PACKAGE)
    file(GLOB licences "${library_PACKAGE}-*.dist-info/licenses/*")
    list(FILTER licences INCLUDE REGEX "/(LICENSE|License.txt|NOTICE)$")
  endif()
  set(output "${PROJECT_BINARY_DIR}/notices/${name}.txt")
  execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/notices.py"
                          "${output}" --headers ${headers} --licences ${licences}
                  COMMAND_ERROR_IS_FATAL ANY)
  install(FILES "${output}" DESTINATION "${SKBUILD_METADATA_DIR}/licenses/third-party")
endfunction()

add_notices(pybind11 HEADERS "${pybind11_INCLUDE_DIR}/pybind11/pybind11.h"
            PACKAGE "${pybind11_INCLUDE_DIR}/../../pybind11")
add_notices(DLPack HEADERS "${tvm_ffi_folder}/include/dlpack/dlpack.h"
            PACKAGE "${tvm_ffi_folder}/../apache_tvm_ffi")
if(xsimd_FOUND)
  add_notices(xsimd HEADERS "${xsimd_INCLUDE_DIRS}/xsimd/*.hpp")
else()
  add_notices(xsimd HEADERS "${pythran_folder}/xsimd/*.hpp" PACKAGE "${pythran_folder}")
endif()
if(GPUOPS_CUDNN)
  list(TRANSFORM cuda_headers APPEND /cuda.h OUTPUT_VARIABLE cuda_h)
  list(TRANSFORM cuda_headers APPEND /cudnn.h OUTPUT_VARIABLE cudnn_h)
  add_notices(CUDA HEADERS ${cuda_h} PACKAGE "${nvidia_folder}/nvidia_cuda_runtime")
  add_notices(cuDNN HEADERS ${cudnn_h} PACKAGE "${nvidia_folder}/nvidia_cudnn_jit_*")
endif()
if(GPUOPS_DIRECTML AND GPUOPS_DIRECTX_HEADERS)
  add_notices(DirectX HEADERS "${GPUOPS_DIRECTX_HEADERS}/directx/DirectML.h"
              "${GPUOPS_DIRECTX_HEADERS}/directx/d3d12.h")
endif()
