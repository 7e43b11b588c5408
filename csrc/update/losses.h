// A minibatch, and the derivatives of its losses by the networks' outputs.
#pragma once

#include <cstdint>
#include <vector>

#include "network/pass.h"
#include "update/update.h"

namespace ecppo::update {

// What a PolicyLoss needs of each sample of a minibatch.
struct Clipping {
  void Assign(const PolicyLoss& loss, const std::vector<int32_t>& rows);

  std::vector<float> advantages;  // Normalised, and averaged over heads.
  std::vector<float> widths;      // c · φ(U)
  float mean_uncertainty = 0.0f, mean_scale = 0.0f;

 private:
  std::vector<float> heads_, draws_;
};

// All of a minibatch that does not depend on the weights. Its samples are sorted by distinct
// observation, so those of a block of observations lie together.
struct Minibatch {
  // `shared` must have started on the problem's torso, or else `background` be its store's.
  void Assign(const Problem& problem, int step, torso::Torso& shared, const Background& background);

  Selection observations;
  torso::Batch of_torso;
  std::vector<int32_t> first_sample;  // Of each distinct observation, and then their number.
  std::vector<int32_t> rows, slots;   // Of each sample, its row and its distinct observation.
  std::vector<Clipping> clippings;    // By task; set only for those with a PolicyLoss.

 private:
  void SortSamples(const int32_t* order, int32_t size);
};

// Sums over samples.
struct alignas(64) LossSums {
  float loss, clipped, kl, entropy;
};

// One member's outputs for a block, and the derivatives of the whole minibatch's loss by them.
// Both are [outputs, kOutputStride].
struct BlockOutputs {
  Block block;
  int member;
  const float* outputs;
  float* cotangents;
};

// Adds to `at.cotangents`, `sums` and, for a Gaussian policy, `log_std_gradient`.
void AddLoss(const Problem& problem, int task, const Minibatch& minibatch, BlockOutputs at,
             float* log_std_gradient, LossSums& sums);

}  // namespace ecppo::update
