// All minibatch steps of one update, for a list of tasks: each a stack of networks with its loss.
// The tasks share the minibatches, the clip of their joint gradient's norm, Adam's count, and any
// torso. Its specification is the loop in ecppo/learning/learn.py.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "network/pass.h"
#include "network/row_store.h"
#include "torso/torso.h"
#include "update/adam.h"

namespace ecppo::update {

// A loss's tables have a row per sample, numbered as in the store.

// ECPPO's clipped surrogate less an entropy bonus, for a network of one member.
struct PolicyLoss {
  // The sizes of the independent choices that the outputs are logits of. None is Gaussian.
  std::vector<int32_t> groups;
  const int32_t* choices;  // [samples, groups], for a categorical policy.
  const float* actions;    // [samples, outputs], for a Gaussian one.
  const bool* allowed;     // [samples, outputs], or null.
  const float* log_probs;  // [samples]
  In advantages, draws;    // Each stride is also the number of columns.
  float clip, entropy_weight;
  float phi_low, phi_high, phi_slope, phi_midpoint;
};

// Half the squared error of each member's value from old value + advantage, with PPO's clip.
struct ValueLoss {
  const float *old_values, *advantages;  // [samples, members]
  float clip, weight;
  const int32_t* actions = nullptr;  // [samples]: which output is the value. Null if there is one.
};

struct Parameters {
  Mlp network;
  float* log_std;  // [outputs], under the loss of a Gaussian policy; else null.
};

// After each step: sums = (1 - alpha) · sums + steps · B · mean(gradient²) / σ², at the new
// weights of a network of one member.
struct Curvature {
  Mlp sums;  // Without layers if there is none to keep.
  float* mass;
  int32_t* steps;
  float alpha, sigma, sigma_floor;
  bool fixed_sigma;  // If not, σ is sigma times the mean of the squared values.
};

struct Task {
  std::variant<PolicyLoss, ValueLoss> loss;
  const float* sample_weights;  // [samples], or null. Each scales its sample's gradient.
  // These change in place.
  Parameters parameters, mean, variance;
  Curvature curvature;
};

// Every task reads its features, and trains it. Its layers change in place.
struct SharedTorso {
  torso::Problem problem;
  Layers mean, variance;
  // With a memory, [steps, sequence_count]: the copies whose steps a minibatch's samples are.
  const int32_t* sequences;
  int32_t sequence_count;
};

struct Problem {
  std::variant<RowStore, SharedTorso> observations;
  const int32_t* orders;  // [steps, minibatch_size]: the samples of each minibatch.
  int32_t steps, minibatch_size;
  std::vector<Task> tasks;
  Adam adam;
  float kl_limit;
};

// Means over the minibatches. All but `loss` are 0 under a ValueLoss.
struct Metrics {
  float loss, uncertainty, clip_scale, clip_fraction, approx_kl, entropy;
};

struct Outcome {
  std::vector<Metrics> of_tasks;
  int32_t steps_taken;
};

// A minibatch in which some policy's approx_kl is past kl_limit is measured, takes no step, and
// ends the update. Every entry of `orders` must be a row of both the tables and the observations.
Outcome Run(const Problem& problem);

}  // namespace ecppo::update
