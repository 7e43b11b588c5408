#pragma once

#include "xla/ffi/api/ffi.h"

namespace ecppo::replay {

XLA_FFI_DECLARE_HANDLER_SYMBOL(SacSteps);
XLA_FFI_DECLARE_HANDLER_SYMBOL(DqnSteps);

}  // namespace ecppo::replay
