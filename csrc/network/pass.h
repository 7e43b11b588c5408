// One perceptron's forward and backward pass over a block of rows.
#pragma once

#include <cstdint>
#include <vector>

#include "network/input_layer.h"
#include "network/layer.h"
#include "network/scratch.h"

namespace ecppo {

// Outputs and their cotangents are held transposed, as [outputs, kOutputStride].
constexpr int kOutputStride = StrideFor(kBlock);

// It keeps its memory between uses. Each thread has its own.
class Pass {
 public:
  static Pass& OfThisThread();

  // `mlp` must outlive the calls that follow, and its weights must not change.
  void Start(const Mlp& mlp, int member);
  // Returns the outputs. The activations go to `hidden`, of count · hidden_size floats.
  const float* Forward(Block block, float* hidden);
  float* TemporaryHidden() { return hidden_.Reserve(kBlock * mlp_->hidden_size()); }

  // What follows is added to that member of `sums`, which is complete after FinishSums, and to
  // `input_cotangents` as InputLayer describes them.
  void StartSums(const Layers& sums, int member, Out input_cotangents = {});
  // Zeros, for the caller to add the block's cotangents to.
  float* Cotangents() { return cotangents_.Zeros(int64_t{mlp_->outputs()} * kOutputStride); }
  // Adds the gradient of sum(cotangents · outputs).
  void AddGradient(Block block, const float* hidden);
  // Adds each row's squared gradient of the sum of its outputs, times repeats[row of the block].
  void AddSquaredGradients(Block block, const float* hidden, const float* repeats);
  void FinishSums();

  // In place of any sums: writes the slopes [count, rows] of the first output by the inputs from
  // `first` on. The network must have a hidden layer.
  void InputSlopes(Block block, const float* hidden, int first, int count, Out slopes);

 private:
  struct LayerWork {
    Layer parameters, sums;
    Scratch transposed_weights, transposed_sums;
    // The product for the weights' gradient skips the zeros of one operand, the sparser one.
    enum { kUndecided, kByInputs, kBySignals } order;
    In inputs;  // The previous layer's records, for the rows that have a gradient.
  };

  void TransposeHiddenWeights();
  void MultiplyFolded(Block block, In inputs, const Product& product);
  int KeepRowsWithGradients(Block block, const float* hidden);
  void Backward(Block block, const float* hidden, const float* repeats);
  void FindSignals(size_t layer, int count, In later, const float* repeats, Out signals);
  void AddToLastLayer(int count, const float* repeats);
  void AddToHiddenLayer(LayerWork& work, int count, In inputs, In terms);
  In Squared(In rows, int count, int width, const float* repeats, Scratch& memory);

  const VectorOps& ops_ = BestVectorOps();
  const Mlp* mlp_ = nullptr;
  void (*multiply_)(Factors, const Product&) = nullptr;
  std::vector<LayerWork> layers_;
  InputLayer first_;
  int32_t kept_[kBlock];
  Scratch hidden_, kept_hidden_, outputs_, cotangents_, signals_[2];
  Scratch fold_;
  std::vector<uint64_t> kinked_;
  Scratch squared_signals_, squared_inputs_;
};

}  // namespace ecppo
