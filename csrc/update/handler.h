#pragma once

#include "xla/ffi/api/ffi.h"

namespace ecppo::update {

XLA_FFI_DECLARE_HANDLER_SYMBOL(Update);
XLA_FFI_DECLARE_HANDLER_SYMBOL(AdamAlone);

}  // namespace ecppo::update
