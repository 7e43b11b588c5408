// Many gradient steps of an ensemble of Q-networks. Its specification is ecppo/agents/dqn/agent.py.
#pragma once

#include <cstdint>

#include "replay/trained.h"

namespace ecppo::replay {

// The n-step returns of each step's minibatch. Arrays are [steps, rows].
struct Backup {
  const int32_t* next_rows;
  const float *returns, *discounts;
  float polyak;
};

struct DqnProblem {
  int steps, rows;
  Observations observations;
  const bool* masks;  // [stored rows, actions], or null.
  const int32_t *drawn_rows, *actions;
  const float* weights;
  Trained members;
  Mlp priors;
  // The first members follow the Double-Q operator, and the others the plain one.
  int double_members;
  Backup double_backup, plain_backup;
  // A plain member's target is at most the others' mean target times the ratio, plus the margin.
  float unit_ratio, margin;
};

// Writes each member's mean loss.
void RunDqn(const DqnProblem& problem, float* losses);

}  // namespace ecppo::replay
