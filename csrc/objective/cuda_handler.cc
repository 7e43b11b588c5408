#include <limits>
#include <string>

#include "objective/buffers.h"
#include "objective/cuda_launch.h"
#include "objective/handler.h"

namespace ecppo::objective {
namespace {

ffi::Error Run(cudaStream_t stream, Input log_prob, Input old_log_prob, Input advantages,
               Input draws, Input coefficients, Output statistics, Output gradient,
               Output uncertainty) {
  const auto minibatches = DescribeBuffers(log_prob, old_log_prob, advantages, draws, coefficients,
                                           statistics, gradient, uncertainty);
  if (minibatches.has_error()) return minibatches.error();
  if (minibatches->count == 0) return ffi::Error::Success();  // CUDA rejects an empty grid.
  if (minibatches->count > std::numeric_limits<int>::max()) {
    return ffi::Error::InvalidArgument(std::string(kTargetName) +
                                       ": more minibatches than one CUDA grid holds");
  }
  const cudaError_t status = LaunchOnGpu(*minibatches, stream);
  if (status == cudaSuccess) return ffi::Error::Success();
  return ffi::Error::Internal(std::string(kTargetName) + ": the CUDA launch failed (" +
                              cudaGetErrorString(status) + "); use backend 'reference'");
}

}  // namespace

// The handler neither allocates nor waits, so XLA may record it into a command buffer.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ClippedObjective, Run, BindBuffers(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>()),
    {ffi::Traits::kCmdBufferCompatible});

}  // namespace ecppo::objective
