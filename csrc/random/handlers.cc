// XLA FFI handlers: they check shapes and hand raw buffers to the arithmetic.
#include "random/handlers.h"

#include "network/buffers.h"
#include "random/argsort.h"
#include "random/orthogonal.h"
#include "random/threefry.h"

namespace ecppo {
namespace {

using Words = ffi::Buffer<ffi::U32>;
using Orders = ffi::Buffer<ffi::S32>;

// Along the last axis.
ffi::Error Argsort(Words keys, ffi::Result<Orders> orders) {
  ECPPO_REQUIRE(keys.dimensions().size() > 0 && keys.element_count() == orders->element_count());
  const size_t size = keys.dimensions().back();
  for (size_t first = 0; first < keys.element_count(); first += size) {
    ArgsortRandomKeys(keys.typed_data() + first, size, orders->typed_data() + first);
  }
  return ffi::Error::Success();
}

// The one optional argument is each key's first counter.
ffi::Error Hash(Words keys, ffi::RemainingArgs optional, ffi::Result<Words> out, bool pairs) {
  if (out->element_count() == 0) return ffi::Error::Success();
  const size_t key_count = keys.element_count() / 2, per_counter = key_count * (pairs ? 2 : 1);
  ECPPO_REQUIRE(key_count > 0 && out->element_count() % per_counter == 0);
  const uint32_t* firsts = nullptr;
  if (!optional.empty()) {
    const auto given = optional.get<Words>(0);
    ECPPO_REQUIRE(given.has_value() && given->element_count() == key_count);
    firsts = given->typed_data();
  }
  Threefry(keys.typed_data(), firsts, key_count, out->element_count() / per_counter, pairs,
           out->typed_data());
  return ffi::Error::Success();
}

// The results are stacks of matrices, which take their noise one after another.
ffi::Error MakeKernels(ffi::BufferR1<ffi::F32> noise, ffi::RemainingRets results,
                       ffi::Span<const float> gains) {
  ECPPO_REQUIRE(gains.size() == results.size());
  size_t used = 0;
  for (size_t l = 0; l < results.size(); ++l) {
    auto stack = results.get<ffi::BufferR3<ffi::F32>>(l);
    ECPPO_REQUIRE(stack.has_value() && used + (*stack)->element_count() <= noise.element_count());
    const auto shape = (*stack)->dimensions();
    const int64_t size = shape[1] * shape[2];
    for (int64_t member = 0; member < shape[0]; ++member, used += size) {
      Orthogonalise(noise.typed_data() + used, shape[1], shape[2], gains[l],
                    (*stack)->typed_data() + member * size);
    }
  }
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(ArgsortKeys, Argsort, ffi::Ffi::Bind().Arg<Words>().Ret<Orders>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ThreefryHashes, Hash,
    ffi::Ffi::Bind().Arg<Words>().RemainingArgs().Ret<Words>().Attr<bool>("pairs"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    OrthogonalKernels, MakeKernels,
    ffi::Ffi::Bind().Arg<ffi::BufferR1<ffi::F32>>().RemainingRets().Attr<ffi::Span<const float>>(
        "gains"));

}  // namespace ecppo
