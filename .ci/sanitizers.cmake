# These checks keep every vector on the stack, which makes the innermost loops far too slow to test.
# All their reads and writes of arrays are still checked.
set(is_simd "$<BOOL:$<FILTER:$<TARGET_PROPERTY:NAME>,INCLUDE,^simd_>>")
add_compile_options(
  "$<${is_simd}:-fno-sanitize-address-use-after-scope>"
  "$<${is_simd}:-fno-sanitize=null,alignment,pointer-overflow,object-size,vptr>")
