// Views of a network's parameters, and of arrays in their shape.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "network/scratch.h"
#include "network/vector_ops.h"

namespace ecppo {

// An odd number of cache lines, so that a column's entries spread over all sets of the cache.
constexpr int StrideFor(int width) { return (width / kWidthMultiple | 1) * kWidthMultiple; }

constexpr int64_t InLines(int64_t floats) {
  return (floats + kWidthMultiple - 1) / kWidthMultiple * kWidthMultiple;
}

struct Array {
  float* data;
  int64_t size;
};

// Weights are [members, inputs, outputs] and the others [members, outputs]. So are their gradients.
struct Layer {
  float* weights;
  float* biases;  // May be null.
  int inputs;
  int outputs;
  int units;  // The outputs past these are padding, whose parameters are zero.
  // Of a LayerNorm before the activation, or null.
  float* gains = nullptr;
  float* shifts = nullptr;

  int64_t weight_count() const { return int64_t{inputs} * outputs; }
  Layer OfMember(int64_t member) const {
    const auto row = [&](float* all) { return all ? all + member * outputs : nullptr; };
    return {weights + member * weight_count(),
            row(biases),
            inputs,
            outputs,
            units,
            row(gains),
            row(shifts)};
  }
  // Those of one member, with the weights first. An absent one is empty.
  std::array<Array, 4> arrays() const {
    const auto row = [&](float* data) { return Array{data, data ? outputs : 0}; };
    return {Array{weights, weight_count()}, row(biases), row(gains), row(shifts)};
  }

  // What the forward pass keeps of one row: its activations, and after them what a Norm needs.
  int record_size() const { return gains ? 2 * outputs + kWidthMultiple : outputs; }
  int record_stride() const { return StrideFor(record_size()); }
  Norm norm(Activation activation) const { return {gains, shifts, units, outputs, activation}; }
};

using Layers = std::vector<Layer>;

// A stack of perceptrons. Each hidden layer is a multiple of kWidthMultiple wide, and so is a lone
// layer.
struct Mlp {
  Layers layers;
  int members;
  Activation activation;

  int outputs() const { return layers.back().units; }
  // The floats that one member's forward pass keeps of one row.
  int64_t hidden_size() const {
    int64_t size = layers.front().record_stride();
    for (size_t l = 1; l + 1 < layers.size(); ++l) size += layers[l].record_stride();
    return size;
  }
};

// One member's worth of zeros, to add gradients to.
class ZeroLayers {
 public:
  // With `extra` floats behind them.
  void Allocate(const Layers& like, int extra = 0) {
    int64_t size = extra;
    for (const Layer& layer : like) {
      for (const Array& array : layer.arrays()) size += InLines(array.size);
    }
    extra_ = memory_.Zeros(size);
    layers_ = like;
    for (Layer& layer : layers_) {
      const auto take = [&](float*& data, int64_t floats) {
        if (data) data = extra_, extra_ += InLines(floats);
      };
      take(layer.weights, layer.weight_count());
      for (float** row : {&layer.biases, &layer.gains, &layer.shifts}) take(*row, layer.outputs);
    }
  }

  const Layers& layers() const { return layers_; }
  float* extra() const { return extra_; }
  float* data() { return memory_.data(); }

 private:
  Layers layers_;
  float* extra_;
  Scratch memory_;
};

// Adds `part` to `sums`, and clears it.
inline void MoveSums(const Layer& part, const Layer& sums) {
  const auto from = part.arrays(), to = sums.arrays();
  for (size_t n = 0; n < to.size(); ++n) {
    BestVectorOps().merge_gradients(to[n].data, from[n].data, to[n].size);
  }
}

}  // namespace ecppo
