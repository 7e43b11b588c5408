#pragma once

#include <pybind11/pybind11.h>

#include "guard.h"

namespace ecppo {

// Wraps an FFI handler in the form that `jax.ffi.register_ffi_target` takes.
template <XLA_FFI_Handler* kHandler>
pybind11::capsule Capsule() {
  return pybind11::capsule(reinterpret_cast<void*>(&Guarded<kHandler>));
}

}  // namespace ecppo
