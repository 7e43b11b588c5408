// All minibatch steps of one PPO update: losses, gradients, the clip of their norm, Adam, and the
// Laplace critic's curvature. Its specification is the loop in ecppo/agents/ppo/optimise.py.
#pragma once

#include <cstdint>
#include <vector>

#include "network/pass.h"
#include "network/row_store.h"

namespace ecppo::update {

// The layouts of the two small buffers, as in ecppo/kernels/update.py.
struct Rates {
  float learning_rate, adam_eps, max_norm;
  float clip, value_clip, value_weight, entropy_weight, kl_limit;
  float phi_low, phi_high, phi_slope, phi_midpoint;
};
struct Metrics {
  float uncertainty, clip_scale, clip_fraction, approx_kl, entropy, policy_loss, value_loss;
};

// A row per step of the rollout, numbered as in the store.
struct Samples {
  int32_t count;
  const int32_t* choices;                // [count, groups], for a categorical policy.
  const float* actions;                  // [count, outputs], for a Gaussian one.
  const bool* allowed;                   // [count, outputs], or null.
  const float* log_probs;                // [count]
  const float *old_values, *advantages;  // [count, the critic's members]
  In policy_advantages, draws;           // Each stride is also the number of columns.
};

struct Parameters {
  Mlp actor, critic;
  float* log_std;  // [outputs], for a Gaussian policy.
};

// After each step: sums = (1 - alpha) · sums + steps · B · mean(gradient²) / σ², at the new
// weights.
struct Curvature {
  Mlp sums;  // Without layers if there is none to keep.
  float* mass;
  int32_t* steps;
  float alpha, sigma, sigma_floor;
  bool fixed_sigma;  // If not, σ is sigma times the mean of the squared values.
};

struct Problem {
  RowStore store;
  Samples samples;
  const int32_t* orders;  // [steps, minibatch_size]: rows of `samples`.
  int32_t steps, minibatch_size;
  // The sizes of the independent choices that the actor's outputs are logits of. None is Gaussian.
  std::vector<int32_t> groups;
  Rates rates;
  // These change in place.
  Parameters parameters, mean, variance;
  int32_t* adam_count;
  Curvature curvature;
};

struct Outcome {
  Metrics means;
  float steps_taken;
};

// A minibatch whose approx_kl is past kl_limit is measured, takes no step, and ends the update.
// Every entry of `orders` must be a row of both the samples and the store.
Outcome Run(const Problem& problem);

}  // namespace ecppo::update
