// Many gradient steps of SAC with an ensemble. Its specification is ecppo/agents/sac/agent.py.
#pragma once

#include <cstdint>

#include "replay/trained.h"

namespace ecppo::replay {

// Arrays are [steps, rows], and then [actions] where they have those. The actor learns in every
// second step, so `actor_noise` has half as many.
struct SacProblem {
  int steps, rows;
  Observations observations;
  const int32_t *drawn_rows, *next_rows;
  const float *actions, *returns, *discounts, *weights;
  const float *next_noise, *actor_noise;
  Trained critics, actor;
  float polyak, pessimism, target_pessimism, weight_decay;
  float target_entropy, temperature_rate, entropy_backup;
  float* log_temperature;
};

// Writes each critic's mean loss, and the actor's mean entropy.
void RunSac(const SacProblem& problem, float* losses, float* entropy);

}  // namespace ecppo::replay
