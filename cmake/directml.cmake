# The DirectML back end. MSVC and clang-cl find its headers in the Windows SDK. Other compilers build
# it only to check it: MinGW misplaces a struct that a COM method returns, and Linux has no DirectML.
set(directml_default OFF)
if(MSVC)
  set(directml_default ON)
endif()
option(GPUOPS_DIRECTML "Build the DirectML back end" ${directml_default})
set(GPUOPS_DIRECTX_HEADERS "" CACHE PATH "The include folder of Microsoft's DirectX-Headers")
if(NOT GPUOPS_DIRECTML)
  return()
endif()

add_library(directx_headers INTERFACE)
if(GPUOPS_DIRECTX_HEADERS)
  target_include_directories(directx_headers SYSTEM INTERFACE ${GPUOPS_DIRECTX_HEADERS}
                             ${GPUOPS_DIRECTX_HEADERS}/directx)
  if(NOT WIN32)
    target_include_directories(directx_headers SYSTEM INTERFACE ${GPUOPS_DIRECTX_HEADERS}/wsl/stubs)
  endif()
elseif(NOT MSVC)
  message(FATAL_ERROR "With this compiler, GPUOPS_DIRECTML needs GPUOPS_DIRECTX_HEADERS")
endif()

file(GLOB_RECURSE directml_sources CONFIGURE_DEPENDS csrc/backends/directml/*.cpp)
add_backend(directml ${directml_sources})
target_link_libraries(backend_directml PRIVATE directx_headers)
share_headers(backend_directml csrc/backends/directml/api.h)
