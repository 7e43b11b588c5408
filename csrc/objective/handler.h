#pragma once

#include "xla/ffi/api/ffi.h"

namespace ecppo::objective {

constexpr char kTargetName[] = "ecppo_clipped_objective";

// Each module links one definition: that of cpu_handler.cc or that of cuda_handler.cc.
XLA_FFI_DECLARE_HANDLER_SYMBOL(ClippedObjective);

}  // namespace ecppo::objective
