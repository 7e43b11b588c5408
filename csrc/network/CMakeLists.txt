add_kernel_module(_network_cpu module.cc handlers.cc forward.cc backward.cc row_store.cc
                  dispatch.cc tile_ops.cc)

# Only this second copy of the arithmetic may hold AVX2 instructions, so a wheel runs anywhere.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(tile_ops_avx2 OBJECT tile_ops.cc)
  set_target_properties(tile_ops_avx2 PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                 CXX_VISIBILITY_PRESET hidden)
  target_include_directories(tile_ops_avx2 PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(tile_ops_avx2 PRIVATE ECPPO_AVX2)
  target_compile_options(tile_ops_avx2 PRIVATE -mavx2 -mfma -mbmi -ffp-contract=fast)
  target_compile_definitions(_network_cpu PRIVATE ECPPO_HAS_AVX2)
  target_link_libraries(_network_cpu PRIVATE tile_ops_avx2)
endif()
