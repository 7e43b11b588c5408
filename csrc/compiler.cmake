# The kernels are written in the vector extensions of GCC and Clang.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM" OR CMAKE_CXX_SIMULATE_ID STREQUAL "MSVC")
  message(
    FATAL_ERROR
      "ecppo-kernels needs GCC or Clang, but the compiler is ${CMAKE_CXX_COMPILER_ID} "
      "(${CMAKE_CXX_COMPILER}). Set CXX to g++ or clang++; on Windows, build inside WSL. "
      "Or install ecppo without ./csrc: it then runs in plain JAX, more slowly.")
endif()
