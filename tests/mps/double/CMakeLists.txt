# A stand-in for Metal and MPS on Linux, with headers generated from PyObjC's metadata.

# Here and not above, where Clang's settings would reach the C++ that another compiler builds.
find_program(CMAKE_OBJCXX_COMPILER clang++-16 REQUIRED)
enable_language(OBJCXX)

set(headers ${CMAKE_CURRENT_BINARY_DIR}/headers)
set(generator ${CMAKE_CURRENT_SOURCE_DIR}/../headers.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator})
if(${generator} IS_NEWER_THAN ${headers}/MetalPerformanceShadersGraph/MetalPerformanceShadersGraph.h)
  execute_process(COMMAND ${Python_EXECUTABLE} ${generator} ${headers} COMMAND_ERROR_IS_FATAL ANY)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.mm)
add_library(metal_double SHARED ${sources})
set_target_properties(metal_double PROPERTIES CXX_VISIBILITY_PRESET default
                                              OBJCXX_VISIBILITY_PRESET default)
target_include_directories(metal_double SYSTEM PUBLIC ${headers})
target_include_directories(metal_double PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(metal_double PUBLIC BlocksRuntime PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(
  metal_double PRIVATE SHADER_COMPILER="${CMAKE_OBJCXX_COMPILER}"
                       SHADER_INCLUDES="${CMAKE_CURRENT_SOURCE_DIR}/include"
                       SHADER_CACHE="${CMAKE_CURRENT_BINARY_DIR}/shaders")
target_compile_options(
  metal_double
  PUBLIC "$<$<COMPILE_LANGUAGE:OBJCXX>:-fobjc-arc;-fobjc-runtime=objfw;-fblocks>"
  # Each class implements only the part of its interface that the library uses.
  PRIVATE "$<$<COMPILE_LANGUAGE:OBJCXX>:-Wno-incomplete-implementation;-Wno-protocol>"
          "$<$<COMPILE_LANGUAGE:OBJCXX>:-Wno-objc-protocol-property-synthesis>"
          "$<$<COMPILE_LANGUAGE:OBJCXX>:-Wno-objc-protocol-method-implementation>"
          -Wno-unused-parameter -U_FORTIFY_SOURCE)
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native")

add_library(backend_mps_objc OBJECT ${mps_objc_sources})
target_link_libraries(backend_mps_objc PUBLIC metal_double)
set_property(TARGET _native PROPERTY INSTALL_RPATH ${CMAKE_CURRENT_BINARY_DIR})
