// Checked views of XLA's buffers as stores and networks, for the handlers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "network/pass.h"
#include "network/row_store.h"
#include "xla/ffi/api/ffi.h"

#define ECPPO_REQUIRE(condition) \
  if (!(condition)) return ffi::Error::InvalidArgument("ecppo network kernel needs " #condition)
#define ECPPO_TRY(call) \
  if (ffi::Error error = call; error.failure()) return error

namespace ecppo {

namespace ffi = xla::ffi;
using Index = ffi::BufferR1<ffi::S32>;
using Entries = ffi::BufferR1<ffi::S32>;

inline int64_t Capacity(const Index& index) {
  const int64_t words = index.element_count();
  return (words - RowStore::kIndexHeaderWords) / RowStore::kIndexWordsPerRow;
}

inline bool IsStore(const Index& index, const Entries& entries, int64_t features) {
  const int64_t words = entries.element_count();
  return Capacity(index) > 0 && words == 2 * Capacity(index) * features &&
         words <= std::numeric_limits<int32_t>::max();
}

inline RowStore ViewStore(const Index& index, const Entries& entries, int64_t features) {
  return RowStore(index.typed_data(), reinterpret_cast<Entry*>(entries.typed_data()),
                  Capacity(index), features);
}

template <class Buffer>
Buffer Unwrap(ffi::Result<Buffer> result) {
  return *result;
}
template <class Buffer>
Buffer Unwrap(Buffer argument) {
  return argument;
}

// Reads each layer's weights and biases from remaining arguments or results, from `first` on.
template <class Remaining>
ffi::Error ReadMlp(Remaining buffers, size_t first, int depth, int32_t activation, Mlp& mlp) {
  ECPPO_REQUIRE(activation >= 0 && activation <= static_cast<int32_t>(Activation::kIdentity));
  ECPPO_REQUIRE(depth > 1 && first + 2 * depth <= buffers.size());
  mlp.activation = static_cast<Activation>(activation);
  mlp.layers.clear();
  for (int l = 0; l < depth; ++l) {
    auto some_weights = buffers.template get<ffi::BufferR3<ffi::F32>>(first + 2 * l);
    auto some_biases = buffers.template get<ffi::BufferR2<ffi::F32>>(first + 2 * l + 1);
    ECPPO_REQUIRE(some_weights.has_value() && some_biases.has_value());
    const auto weights = Unwrap(*some_weights);
    const auto biases = Unwrap(*some_biases);
    const auto shape = weights.dimensions();
    if (l == 0) mlp.members = shape[0];
    ECPPO_REQUIRE(weights.element_count() > 0 && shape[0] == mlp.members);
    ECPPO_REQUIRE(l == 0 || shape[1] == mlp.outputs());
    ECPPO_REQUIRE(biases.dimensions()[0] == shape[0] && biases.dimensions()[1] == shape[2]);
    ECPPO_REQUIRE(shape[2] % kWidthMultiple == 0 || l + 1 == depth);
    mlp.layers.push_back({weights.typed_data(), biases.typed_data(), static_cast<int>(shape[1]),
                          static_cast<int>(shape[2])});
  }
  return ffi::Error::Success();
}

inline bool SameShapes(const Mlp& one, const Mlp& other) {
  const auto same = [](const Layer& a, const Layer& b) {
    return a.inputs == b.inputs && a.outputs == b.outputs;
  };
  return one.members == other.members && std::equal(one.layers.begin(), one.layers.end(),
                                                    other.layers.begin(), other.layers.end(), same);
}

}  // namespace ecppo
