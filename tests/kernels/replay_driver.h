// The gradient steps of SAC and DQN on random shapes. Each gives back all of its case's arrays.
#pragma once

#include <memory>

#include "driver_case.h"
#include "replay/dqn.h"
#include "replay/sac.h"

struct ReplayCase : Case {
  static constexpr int kSteps = 4;

  explicit ReplayCase(unsigned seed) : Case(seed), rows(UpTo(seed % 3 ? 20 : 210)) {
    if (widths.size() == 1) widths.push_back(20);
    const int features = widths[0];
    observations = {inputs, nullptr, features, Draw(features, 1, 5), Draw(features, 2), 1.5f};
    if (seed % 4 != 2) return;
    for (int at = 0; at < capacity * features; ++at) bytes.push_back(inputs[at] > 0.9f);
    observations.floats = nullptr, observations.bytes = bytes.data();
  }

  replay::Trained DrawTrained(int members, int outputs, bool has_target, int32_t* count) {
    // A large epsilon keeps rounding from deciding a step's direction.
    return {DrawMlp(members, outputs, 0.3f),
            DrawMlp(members, outputs, 0),
            DrawMlp(members, outputs, 0),
            has_target ? DrawMlp(members, outputs, 0.3f) : Mlp{},
            {1e-3f, 0.1f, INFINITY, count}};
  }
  const int32_t* Rows() { return lists.emplace_back(DrawRows(kSteps * rows)).data(); }
  float* PerRow(int width = 1) { return Draw(kSteps * rows * width, 1); }

  int rows;
  replay::Observations observations;
  std::vector<uint8_t> bytes;
  std::deque<std::vector<int32_t>> lists;
  int32_t counts[2] = {};
};

inline std::deque<Floats> RunSacSteps(unsigned seed) {
  ReplayCase c(seed);
  const int actions = c.UpTo(5), members = c.UpTo(3);
  replay::SacProblem p = {c.kSteps,          c.rows,           c.observations,
                          c.Rows(),          c.Rows(),         c.PerRow(actions),
                          c.PerRow(),        c.PerRow(),       c.PerRow(),
                          c.PerRow(actions), c.PerRow(actions)};
  p.actor = c.DrawTrained(1, 2 * actions, false, c.counts);
  c.widths[0] += actions;
  p.critics = c.DrawTrained(members, 1, true, c.counts + 1);
  p.polyak = 0.1f, p.pessimism = 1, p.temperature_rate = 0.01f, p.log_temperature = c.Draw(1, 1);
  p.target_pessimism = 0.4f, p.weight_decay = 0.1f, p.entropy_backup = 1;
  float *losses = c.Draw(members, 0), *entropy = c.Draw(1, 0);
  replay::RunSac(p, losses, entropy);
  CHECK(c.counts[0] == c.kSteps / 2 && c.counts[1] == c.kSteps);
  return c.arrays;
}

inline std::deque<Floats> RunDqnSteps(unsigned seed) {
  ReplayCase c(seed);
  const int actions = c.UpTo(5), members = c.UpTo(4);
  const auto masks = std::make_unique<bool[]>(c.capacity * actions);
  std::generate_n(masks.get(), c.capacity * actions, [&] { return c.UpTo(3) > 1; });
  std::vector<int32_t> taken(c.kSteps * c.rows);
  for (int32_t& action : taken) action = c.UpTo(actions) - 1;
  const replay::DqnProblem p = {c.kSteps,
                                c.rows,
                                c.observations,
                                seed % 2 ? masks.get() : nullptr,
                                c.Rows(),
                                taken.data(),
                                c.PerRow(),
                                c.DrawTrained(members, actions, true, c.counts),
                                c.DrawMlp(members, actions, 0.3f),
                                c.UpTo(members),
                                {c.Rows(), c.PerRow(), c.PerRow(), 0.1f},
                                {c.Rows(), c.PerRow(), c.PerRow(), 0.3f},
                                0.5f,
                                0.2f};
  replay::RunDqn(p, c.Draw(members, 0));
  CHECK(c.counts[0] == c.kSteps);
  return c.arrays;
}
