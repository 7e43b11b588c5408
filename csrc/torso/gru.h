// A gated recurrent unit over whole sequences. Its specification is ecppo/networks/recurrent.py.
#pragma once

#include <cstdint>
#include <vector>

#include "network/input_layer.h"
#include "network/layer.h"
#include "network/scratch.h"

namespace ecppo::torso {

// Sequences that advance together. Step t of the nth is slot first_slot + t · copies.size() + n.
struct Sequences {
  int first_slot;
  std::vector<int32_t> copies;
};

// What bounds the sequences of all copies of an environment.
struct Episodes {
  int steps, copies;
  const float* memories;  // [copies, size], from before the first step.
  const bool* ends;       // [steps, copies]. The memory is cleared after these.
};

// Both layers give the three gates side by side. The recurrent one has no biases.
struct GruLayers {
  Layer reading, recurrent;
};

// It keeps its memory between uses. Matrices have a row for each slot of the batch.
class Gru {
 public:
  void Forward(const GruLayers& layers, const Episodes& episodes, const Selection& inputs,
               const Sequences& sequences, Out memories);
  // Adds the gradient of the latest Forward to `sums`, and to `input_cotangents` unless null.
  void Backward(In cotangents, const GruLayers& sums, Out input_cotangents);

 private:
  int size() const { return layers_.recurrent.inputs; }
  int count() const { return sequences_->copies.size(); }
  Out RecordsAt(int step);
  bool EndsAt(int step, int sequence) const;
  template <class Body>
  void ForEachBlock(int first_step, int end_step, Body body);

  const VectorOps& ops_ = BestVectorOps();
  GruLayers layers_;
  Episodes episodes_;
  const Selection* inputs_;
  const Sequences* sequences_;
  InputLayer reading_;
  Scratch records_, echoes_, transposed_;
};

}  // namespace ecppo::torso
