// The only file that nvcc compiles, which keeps it away from XLA's and Python's headers.
#include "objective/cuda_kernel.h"
#include "objective/cuda_launch.h"

namespace ecppo::objective {

cudaError_t LaunchOnGpu(const Minibatches& minibatches, cudaStream_t stream) {
  cudaLaunchConfig_t launch = {};
  launch.gridDim = dim3(static_cast<unsigned>(minibatches.count));
  launch.blockDim = dim3(kBlockSize);
  launch.stream = stream;
  // Unlike <<<...>>> with cudaGetLastError, this returns the status of this very launch.
  return cudaLaunchKernelEx(&launch, ObjectiveKernel, minibatches);
}

}  // namespace ecppo::objective
