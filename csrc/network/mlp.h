// The forward and backward pass of a stack of multilayer perceptrons over stored rows.
#pragma once

#include <cstdint>
#include <vector>

#include "network/row_store.h"
#include "network/tile_ops.h"

namespace ecppo {

// Weights are [members, inputs, outputs] and biases [members, outputs]. Every layer's outputs,
// but those of a last layer that is not also the first, are a multiple of kWidthMultiple.
struct Layer {
  const float* weights;
  const float* biases;
  int inputs;
  int outputs;
};

struct LayerGradient {
  float* weights;
  float* biases;
};

struct Mlp {
  std::vector<Layer> layers;
  int members;
  Activation activation;

  int outputs() const { return layers.back().outputs; }
  int64_t hidden_units() const;
  // How many floats Forward leaves for Backward, for a batch of `rows`.
  int64_t saved_size(int64_t rows) const;
};

// Writes `outputs` [members, rows, outputs], and the hidden activations to `saved` unless null.
void Forward(const Mlp& mlp, const Selection& batch, float* outputs, float* saved);

// Writes the gradient of sum(cotangents * outputs).
void Backward(const Mlp& mlp, const Selection& batch, const float* saved, const float* cotangents,
              const std::vector<LayerGradient>& gradients);

// Writes the sum over rows of the squared gradient of each row's outputs (summed, if several).
void SumSquaredGradients(const Mlp& mlp, const Selection& batch, const float* saved,
                         const std::vector<LayerGradient>& sums);

}  // namespace ecppo
