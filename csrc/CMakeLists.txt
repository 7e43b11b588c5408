cmake_minimum_required(VERSION 3.24)
project(ecppo_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

include(compiler.cmake)
include(cuda.cmake)

# Lets square roots vectorise, and changes no result.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno>)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(ECPPO_X86 TRUE)
  add_compile_definitions(ECPPO_X86_DISPATCH)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import jaxlib, pathlib; print(pathlib.Path(jaxlib.__file__).parent / 'include')"
  OUTPUT_VARIABLE XLA_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# A Python module of `ecppo_kernels` whose `handlers()` hands out XLA FFI capsules.
function(add_kernel_module name)
  pybind11_add_module(${name} NO_EXTRAS ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_include_directories(${name} SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
  install(TARGETS ${name} LIBRARY DESTINATION ecppo_kernels)
endfunction()

add_subdirectory(objective)
add_subdirectory(network)
