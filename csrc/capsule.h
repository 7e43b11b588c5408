#pragma once

#include <pybind11/pybind11.h>

#include <type_traits>

#include "xla/ffi/api/c_api.h"

namespace ecppo {

// Wraps an FFI handler in the form that `jax.ffi.register_ffi_target` takes.
template <class F>
pybind11::capsule Capsule(F* handler) {
  static_assert(std::is_invocable_r_v<XLA_FFI_Error*, F, XLA_FFI_CallFrame*>,
                "expected a function defined with XLA_FFI_DEFINE_HANDLER_SYMBOL");
  return pybind11::capsule(reinterpret_cast<void*>(handler));
}

}  // namespace ecppo
