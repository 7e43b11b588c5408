// The products of a layer that reads a batch: its stored features, and those that are computed.
#pragma once

#include <cstdint>
#include <vector>

#include "network/layer.h"
#include "network/row_store.h"
#include "network/scratch.h"

namespace ecppo {

// Enough rows to pay for fetching the weights, and few enough for their activations to stay cached.
constexpr int kBlock = 192;

// Consecutive distinct rows of a batch, at most kBlock of them.
struct Block {
  const Selection& batch;
  int first, count;
};

class InputLayer {
 public:
  static void Forward(const Layer& layer, Block block, Activation activation, Out out);

  // Unless null, `cotangents` has a row for each slot, with the computed features side by side.
  void StartSums(const Layer& layer, const Layer& sums, Out cotangents);
  // Adds to the weights' sums and to the cotangents. `terms` are the signals, or their squares, of
  // the `kept` rows of the block; null keeps all.
  void Backward(Block block, const int32_t* kept, int count, In terms, bool terms_have_zeros,
                bool squared);

  void FinishSums();

 private:
  // Of some computed features.
  struct Part {
    int first, width;
    // The product for the weights' gradient skips the zeros of the values, or else of the signals.
    bool by_signals;
    Scratch transposed_weights, transposed_sums;
  };

  Part& StartPart(const Computed& computed, bool terms_have_zeros);
  void AddToStored(Block block, const int32_t* kept, int count, In terms, bool squared);

  const VectorOps& ops_ = BestVectorOps();
  Layer layer_, sums_;
  Out cotangents_;
  std::vector<Part> parts_;
  size_t started_;  // The parts that have been used since StartSums.
  Scratch rows_;
};

}  // namespace ecppo
