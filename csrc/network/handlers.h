#pragma once

#include "xla/ffi/api/ffi.h"

namespace ecppo {

XLA_FFI_DECLARE_HANDLER_SYMBOL(RowsCreate);
XLA_FFI_DECLARE_HANDLER_SYMBOL(RowsWrite);
XLA_FFI_DECLARE_HANDLER_SYMBOL(RowsRead);
XLA_FFI_DECLARE_HANDLER_SYMBOL(MlpForward);
XLA_FFI_DECLARE_HANDLER_SYMBOL(MlpBackward);
XLA_FFI_DECLARE_HANDLER_SYMBOL(MlpSquaredGradients);

}  // namespace ecppo
