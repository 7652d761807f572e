# Most of a file's time is that of its headers. So a wheel's build compiles each folder as one unit,
# and the names that are private to a file must still differ within its folder. Any other build is
# likely to be repeated after small changes, and precompiles those headers instead.
string(COMPARE EQUAL "${SKBUILD_STATE}" wheel is_for_wheel)
option(GPUOPS_UNIT_PER_FOLDER "Compile each folder's files together" ${is_for_wheel})

# The arguments after the target are the headers that most of its files include.
function(share_headers target)
  if(NOT GPUOPS_UNIT_PER_FOLDER)
    target_precompile_headers(${target} PRIVATE ${ARGN})
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${name})
  endforeach()
endfunction()
