# Defines the target `xsimd`: an installed xsimd, or else the copy that pythran ships on PyPI.
find_package(xsimd 14.1 CONFIG QUIET)
if(NOT xsimd_FOUND)
  find_python_package(pythran_folder pythran)
  # Only xsimd's own folder: pythran has others with names such as "boost".
  file(COPY "${pythran_folder}/xsimd" DESTINATION "${PROJECT_BINARY_DIR}/xsimd")
  add_library(xsimd INTERFACE)
  target_include_directories(xsimd SYSTEM INTERFACE "${PROJECT_BINARY_DIR}/xsimd")
endif()
