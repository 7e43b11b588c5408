#pragma once

#include "xla/ffi/api/ffi.h"

namespace ecppo::torso {

XLA_FFI_DECLARE_HANDLER_SYMBOL(TorsoForward);
XLA_FFI_DECLARE_HANDLER_SYMBOL(TorsoBackward);

}  // namespace ecppo::torso
