#pragma once

#include <cuda_runtime_api.h>

#include "objective/arithmetic.h"

namespace ecppo::objective {

// Enqueues one kernel for all minibatches, of which there are 1 to INT_MAX.
cudaError_t LaunchOnGpu(const Minibatches& minibatches, cudaStream_t stream);

}  // namespace ecppo::objective
