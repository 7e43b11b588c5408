add_kernel_module(_objective_cpu module.cc cpu_handler.cc)
target_compile_definitions(_objective_cpu PRIVATE ECPPO_MODULE_NAME=_objective_cpu)
if(ECPPO_X86)
  target_sources(_objective_cpu PRIVATE cpu_avx2.cc)
  set_source_files_properties(cpu_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
endif()

if(ECPPO_WITH_CUDA)
  add_kernel_module(_objective_cuda module.cc cuda_handler.cc cuda_launch.cu)
  target_compile_definitions(_objective_cuda PRIVATE ECPPO_MODULE_NAME=_objective_cuda)
  target_include_directories(_objective_cuda SYSTEM
                             PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  # The static runtime opens the driver on first use, so the module imports without one.
  set_target_properties(_objective_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17)
endif()
