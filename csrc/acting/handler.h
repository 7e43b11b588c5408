#pragma once

#include "xla/ffi/api/ffi.h"

namespace ecppo::acting {

XLA_FFI_DECLARE_HANDLER_SYMBOL(Act);

}  // namespace ecppo::acting
