// A minibatch, and the derivatives of its loss by the networks' outputs.
#pragma once

#include <cstdint>
#include <vector>

#include "network/pass.h"
#include "update/update.h"

namespace ecppo::update {

// What all networks share of a minibatch, none of which depends on their weights. Its samples are
// sorted by distinct observation, so those of a block of observations lie together.
struct Minibatch {
  void Assign(const Problem& problem, int step);

  Selection observations;
  std::vector<int32_t> first_sample;  // Of each distinct observation, and then their number.
  std::vector<int32_t> rows, slots;   // Of each sample, its row and its distinct observation.
  std::vector<float> advantages;      // Normalised, and averaged over heads.
  std::vector<float> clip_widths;     // c · φ(U)
  float mean_uncertainty, mean_clip_scale;

 private:
  void SortSamples(const int32_t* order, int32_t size);
  std::vector<float> heads_, draws_;
};

// Sums over samples.
struct LossSums {
  float surrogate, clipped, kl, entropy, value_loss, squared_values;
};

// Each adds the derivatives of the whole minibatch's loss by a block's `outputs` to `cotangents`.
// Both are [outputs, kOutputStride].
void AddPolicyLoss(const Problem& problem, const Minibatch& minibatch, Block block,
                   const float* outputs, float* cotangents, float* log_std_gradient,
                   LossSums& sums);
void AddValueLoss(const Problem& problem, const Minibatch& minibatch, Block block, int member,
                  const float* outputs, float* cotangents, LossSums& sums);

}  // namespace ecppo::update
