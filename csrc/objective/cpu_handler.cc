#include "instructions.h"
#include "objective/buffers.h"
#include "objective/cpu_kernel.h"
#include "objective/handler.h"

namespace ecppo::objective {
namespace {

ffi::Error Run(Input log_prob, Input old_log_prob, Input advantages, Input draws,
               Input coefficients, Output statistics, Output gradient, Output uncertainty) {
  const auto minibatches = DescribeBuffers(log_prob, old_log_prob, advantages, draws, coefficients,
                                           statistics, gradient, uncertainty);
  if (minibatches.has_error()) return minibatches.error();
#if defined(ECPPO_X86_DISPATCH)
  if (BestInstructions() != Instructions::kPortable) {
    RunOnAvx2(*minibatches);
    return ffi::Error::Success();
  }
#endif
  RunOnCpu(*minibatches);
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(ClippedObjective, Run, BindBuffers(ffi::Ffi::Bind()));

}  // namespace ecppo::objective
