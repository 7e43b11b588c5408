#pragma once

#include "xla/ffi/api/ffi.h"

namespace ecppo {

XLA_FFI_DECLARE_HANDLER_SYMBOL(ArgsortKeys);
XLA_FFI_DECLARE_HANDLER_SYMBOL(ThreefryHashes);
XLA_FFI_DECLARE_HANDLER_SYMBOL(OrthogonalKernels);

}  // namespace ecppo
