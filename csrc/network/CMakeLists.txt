file(GLOB sources CONFIGURE_DEPENDS *.cc ../acting/*.cc ../random/*.cc ../replay/*.cc ../torso/*.cc
     ../update/*.cc)
add_kernel_module(_network_cpu ${sources})
find_package(Threads REQUIRED)
target_link_libraries(_network_cpu PRIVATE Threads::Threads)
set_source_files_properties(vector_ops.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

# Only these further copies of the arithmetic may hold wide instructions, so a wheel runs anywhere.
function(add_vector_ops name table lanes)
  add_library(${name}_ops OBJECT vector_ops.cc)
  set_target_properties(${name}_ops PROPERTIES POSITION_INDEPENDENT_CODE ON
                                               CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${name}_ops PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(${name}_ops PRIVATE ECPPO_LANES=${lanes} ECPPO_OPS=${table}
                                                 ECPPO_OPS_NAME="${name}")
  target_compile_options(${name}_ops PRIVATE -mavx2 -mfma -mbmi ${ARGN})
  target_link_libraries(_network_cpu PRIVATE ${name}_ops)
endfunction()

if(ECPPO_X86)
  add_vector_ops(avx2 kAvx2Ops 8)
  add_vector_ops(avx512 kAvx512Ops 16 -mavx512f -mavx512dq -mavx512vl)
endif()
