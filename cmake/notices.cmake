# Puts the notices of the headers that are compiled in beside the wheel's own licence.
if(NOT SKBUILD)
  return()
endif()

# Takes the licence from `<package>-*.dist-info`, if the headers came from a Python package. The
# remaining arguments are patterns for the headers, which are tried in subfolders too.
function(add_notices name package)
  file(GLOB_RECURSE headers ${ARGN})
  file(GLOB licences "${package}-*.dist-info/licenses/*")
  list(FILTER licences INCLUDE REGEX "/(LICENSE|License.txt|NOTICE)$")
  set(output "${PROJECT_BINARY_DIR}/notices/${name}.txt")
  execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/notices.py"
                          "${output}" --headers ${headers} --licences ${licences}
                  COMMAND_ERROR_IS_FATAL ANY)
  install(FILES "${output}" DESTINATION "${SKBUILD_METADATA_DIR}/licenses/third-party")
endfunction()

add_notices(pybind11 "${pybind11_INCLUDE_DIR}/../../pybind11"
            "${pybind11_INCLUDE_DIR}/pybind11/pybind11.h")
add_notices(DLPack "${tvm_ffi_folder}/../apache_tvm_ffi" "${tvm_ffi_folder}/include/dlpack/dlpack.h")
get_target_property(xsimd_folder xsimd INTERFACE_INCLUDE_DIRECTORIES)
add_notices(xsimd "${pythran_folder}" "${xsimd_folder}/xsimd/*.hpp")
if(GPUOPS_CUDNN)
  list(TRANSFORM cuda_headers APPEND /cuda.h OUTPUT_VARIABLE cuda_h)
  list(TRANSFORM cuda_headers APPEND /cudnn.h OUTPUT_VARIABLE cudnn_h)
  add_notices(CUDA "${nvidia_folder}/nvidia_cuda_runtime" ${cuda_h})
  add_notices(cuDNN "${nvidia_folder}/nvidia_cudnn_jit_*" ${cudnn_h})
endif()
if(GPUOPS_DIRECTML AND GPUOPS_DIRECTX_HEADERS)
  add_notices(DirectX "" "${GPUOPS_DIRECTX_HEADERS}/directx/DirectML.h"
              "${GPUOPS_DIRECTX_HEADERS}/directx/d3d12.h")
endif()
