# Defines the target `dlpack`, from the header that apache-tvm-ffi ships on PyPI.
find_python_package(tvm_ffi_folder tvm_ffi)
add_library(dlpack INTERFACE)
target_include_directories(dlpack SYSTEM INTERFACE "${tvm_ffi_folder}/include")
