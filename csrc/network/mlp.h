// The forward and backward pass of a stack of multilayer perceptrons over stored rows.
#pragma once

#include <cstdint>

#include "network/pass.h"
#include "network/row_store.h"

namespace ecppo {

// How many floats Forward leaves for Backward, for a batch of `rows`.
inline int64_t SavedSize(const Mlp& mlp, int64_t rows) {
  return mlp.members * rows * mlp.hidden_size();
}

// Writes `outputs` [members, rows, outputs], and the hidden activations to `saved` unless null.
void Forward(const Mlp& mlp, const Selection& batch, float* outputs, float* saved);

// Writes the gradient of sum(cotangents · outputs) to `sums`. With null cotangents, it writes the
// sum over rows of the squared gradient of each row's outputs (summed, if several).
// The gradient by a batch that is all computed goes to `input_cotangents` [members, rows, inputs].
void Backward(const Mlp& mlp, const Selection& batch, const float* saved, const float* cotangents,
              const Mlp& sums, float* input_cotangents = nullptr);

}  // namespace ecppo
