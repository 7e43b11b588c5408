// XLA calls a handler through a C interface, which no exception may cross.
#pragma once

#include <exception>
#include <new>
#include <stdexcept>

#include "xla/ffi/api/c_api.h"

namespace ecppo {

inline XLA_FFI_Error* Failure(XLA_FFI_CallFrame* frame, XLA_FFI_Error_Code code,
                              const char* message) {
  XLA_FFI_Error_Create_Args arguments = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message,
                                         code};
  return frame->api->XLA_FFI_Error_Create(&arguments);
}

// Runs a handler, and makes an error of whatever it throws.
template <XLA_FFI_Handler* kHandler>
XLA_FFI_Error* Guarded(XLA_FFI_CallFrame* frame) {
  constexpr const char* kOutOfMemory =
      "an ecppo kernel ran out of memory; use a smaller batch or network, or fewer seeds at once";
  std::current_exception();  // Allocates what this thread needs to throw, while there is room.
  try {
    return kHandler(frame);
  } catch (const std::bad_alloc&) {
    return Failure(frame, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, kOutOfMemory);
  } catch (const std::length_error&) {
    return Failure(frame, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, kOutOfMemory);
  } catch (const std::exception& fault) {
    return Failure(frame, XLA_FFI_Error_Code_INTERNAL, fault.what());
  } catch (...) {
    return Failure(frame, XLA_FFI_Error_Code_INTERNAL, "an ecppo kernel failed");
  }
}

}  // namespace ecppo
