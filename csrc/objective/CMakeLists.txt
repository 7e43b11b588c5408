add_kernel_module(_objective_cpu module.cc cpu_handler.cc)
target_compile_definitions(_objective_cpu PRIVATE ECPPO_MODULE_NAME=_objective_cpu)
# Neither flag changes a result; they let the compiler drop errno checks and branches.
target_compile_options(_objective_cpu PRIVATE -fno-math-errno -fno-trapping-math)
