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

template <class Words>
int64_t Capacity(const Words& index) {
  const int64_t words = index.element_count();
  return (words - RowStore::kIndexHeaderWords) / RowStore::kIndexWordsPerRow;
}

template <class Words>
bool IsStore(const Words& index, const Words& entries, int64_t features) {
  const int64_t words = entries.element_count();
  return Capacity(index) > 0 && words == 2 * Capacity(index) * features &&
         words <= std::numeric_limits<int32_t>::max();
}

template <class Words>
RowStore ViewStore(const Words& index, const Words& entries, int64_t features) {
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

// What the shapes of a perceptron's padded arrays do not tell: its activation, whether it has
// LayerNorm, and then each layer's units.
using MlpLayout = ffi::Span<const int32_t>;

// Reads `count` of the remaining arguments or results, from `first` on: each layer's weights and
// biases, and any gains and shifts.
template <class Remaining>
ffi::Error ReadMlp(Remaining buffers, size_t first, size_t count, MlpLayout layout, Mlp& mlp) {
  ECPPO_REQUIRE(layout.size() > 2 && layout[0] >= 0 &&
                layout[0] < static_cast<int32_t>(Activation::kIdentity));
  const size_t depth = layout.size() - 2, norms = layout[1] ? depth - 1 : 0;
  ECPPO_REQUIRE(count == 2 * (depth + norms) && first + count <= buffers.size());
  mlp.activation = static_cast<Activation>(layout[0]);
  mlp.layers.clear();
  for (size_t l = 0; l < depth; ++l) {
    auto some_weights = buffers.template get<ffi::BufferR3<ffi::F32>>(first++);
    ECPPO_REQUIRE(some_weights.has_value());
    const auto weights = Unwrap(*some_weights);
    const auto shape = weights.dimensions();
    if (l == 0) mlp.members = shape[0];
    const int units = layout[l + 2];
    ECPPO_REQUIRE(weights.element_count() > 0 && shape[0] == mlp.members && units > 0);
    ECPPO_REQUIRE(l == 0 || shape[1] == mlp.layers.back().outputs);
    ECPPO_REQUIRE(shape[2] == (l > 0 && l + 1 == depth ? units : InLines(units)));
    float* rows[3] = {};
    for (int n = 0; n < (l < norms ? 3 : 1); ++n) {
      auto some_row = buffers.template get<ffi::BufferR2<ffi::F32>>(first++);
      ECPPO_REQUIRE(some_row.has_value());
      const auto row = Unwrap(*some_row);
      ECPPO_REQUIRE(row.dimensions()[0] == shape[0] && row.dimensions()[1] == shape[2]);
      rows[n] = row.typed_data();
    }
    mlp.layers.push_back({weights.typed_data(), rows[0], static_cast<int>(shape[1]),
                          static_cast<int>(shape[2]), units, rows[1], rows[2]});
  }
  return ffi::Error::Success();
}

inline bool SameShapes(const Layers& one, const Layers& other) {
  const auto same = [](const Layer& a, const Layer& b) {
    return a.inputs == b.inputs && a.outputs == b.outputs && !a.biases == !b.biases &&
           !a.gains == !b.gains;
  };
  return std::equal(one.begin(), one.end(), other.begin(), other.end(), same);
}

inline bool SameShapes(const Mlp& one, const Mlp& other) {
  return one.members == other.members && SameShapes(one.layers, other.layers);
}

}  // namespace ecppo
