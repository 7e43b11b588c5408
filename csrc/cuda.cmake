# Reads the switch ECPPO_CUDA=AUTO|ON|OFF from the environment, and sets ECPPO_WITH_CUDA.
#
# AUTO asks only whether nvcc exists. CMake's check_language would also take an nvcc that fails
# for a missing one, and the build would quietly lose its CUDA kernel.

string(TOUPPER "$ENV{ECPPO_CUDA}" cuda_switch)
if(NOT cuda_switch MATCHES "^(AUTO|ON|OFF)?$")
  message(FATAL_ERROR "ECPPO_CUDA is '$ENV{ECPPO_CUDA}'; set it to AUTO, ON or OFF.")
endif()

set(ECPPO_WITH_CUDA FALSE)
if(cuda_switch STREQUAL "OFF")
  message(STATUS "CUDA kernel: not built, since ECPPO_CUDA=OFF")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
  if(NOT "$ENV{CUDA_HOME}" STREQUAL "")
    set(cuda_home_bin "$ENV{CUDA_HOME}/bin")
  endif()
  find_program(nvcc_path nvcc HINTS ${cuda_home_bin} PATHS /usr/local/cuda/bin NO_CACHE)
  if(nvcc_path)
    set(CMAKE_CUDA_COMPILER "${nvcc_path}")
  elseif(cuda_switch STREQUAL "ON")
    message(FATAL_ERROR "ECPPO_CUDA=ON, but nvcc was not found. Put it on PATH or set CUDACXX.")
  else()
    message(STATUS "CUDA kernel: not built, since nvcc was not found")
    return()
  endif()
endif()

# Machine code for sm_75, sm_80 and sm_90, and PTX that the driver compiles for anything later.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
message(STATUS "CUDA kernel: building; if that fails, ECPPO_CUDA=OFF builds the CPU kernels alone")
enable_language(CUDA)
set(ECPPO_WITH_CUDA TRUE)
