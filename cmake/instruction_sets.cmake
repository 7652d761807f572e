# Compiles the CPU's innermost loops once for each instruction set. csrc/backends/cpu/isa.cpp picks
# one at run time.
#
# Of the copies of an inline function, a linker keeps the first. So these objects are linked after
# all others and from the oldest instruction set to the newest, and no shared function ends up
# holding an instruction that its caller's processor may lack.
file(GLOB simd_sources CONFIGURE_DEPENDS csrc/backends/cpu/simd/*.cpp)

# With DOT_PRODUCTS, only the 8-bit kernels are compiled; the others come from the set before.
function(add_instruction_set name)
  cmake_parse_arguments(PARSE_ARGV 1 set DOT_PRODUCTS "" "GNU;MSVC")
  if(set_DOT_PRODUCTS)
    add_library(simd_${name} OBJECT csrc/backends/cpu/simd/quantized.cpp
                csrc/backends/cpu/simd/quantized_stencil.cpp)
    target_compile_definitions(simd_${name} PRIVATE GPUOPS_DOT_PRODUCTS)
  else()
    add_library(simd_${name} OBJECT ${simd_sources})
    target_precompile_headers(simd_${name} PRIVATE <xsimd/xsimd.hpp>)
  endif()
  target_compile_definitions(simd_${name} PRIVATE GPUOPS_ISA=${name})
  target_link_libraries(simd_${name} PRIVATE xsimd)
  if(MSVC)
    target_compile_options(simd_${name} PRIVATE ${set_MSVC})
  else()
    target_compile_options(simd_${name} PRIVATE ${set_GNU} -fno-trapping-math -ftree-vectorize)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_compile_options(simd_${name} PRIVATE -fvect-cost-model=dynamic)
    if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13 AND name MATCHES "avx512")
      # GCC 12 finds these in its own intrinsics headers, which leave registers undefined on purpose.
      target_compile_options(simd_${name} PRIVATE -Wno-uninitialized -Wno-maybe-uninitialized)
    endif()
  endif()
  target_link_libraries(_native PRIVATE simd_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  add_instruction_set(neon)
  add_instruction_set(neon_dot DOT_PRODUCTS GNU -march=armv8.2-a+dotprod)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(avx512_flags -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c
                   -mprefer-vector-width=512)
  add_instruction_set(sse)
  add_instruction_set(avx2 GNU -mavx2 -mfma -mf16c MSVC /arch:AVX2 /D__FMA__)
  add_instruction_set(avx512 GNU ${avx512_flags} MSVC /arch:AVX512)
  add_instruction_set(avx512_vnni DOT_PRODUCTS GNU ${avx512_flags} -mavx512vnni MSVC /arch:AVX512)
else()
  message(FATAL_ERROR "gpuops runs on x86-64 and 64-bit Arm, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
