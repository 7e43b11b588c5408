// One network's share of an update: its gradient, Adam on its parameters, and its curvature.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "network/pass.h"
#include "update/losses.h"
#include "update/trained.h"
#include "update/update.h"

namespace ecppo::update {

// Calls body(block) for each block of part `shard` of `shards`.
template <class Body>
void ForEachBlock(const Selection& batch, int shard, int shards, Body body) {
  const int64_t slots = batch.distinct.size();
  const int end = slots * (shard + 1) / shards;
  for (int first = slots * shard / shards; first < end; first += kBlock) {
    body(Block{batch, first, end - first < kBlock ? end - first : kBlock});
  }
}

// One network of a task's stack.
class Member {
 public:
  // `occurs` says which features are not zero in some observation.
  void Start(const Problem& problem, int task, int member, int shards,
             const std::vector<bool>& occurs);
  // Shards may run at the same time, and the last to end adds them up.
  void AddGradient(const Minibatch& minibatch, int shard, Out input_cotangents = {});
  void TakeStep(AdamStep step) { trained_.TakeStep(step); }

  int task() const { return task_; }
  float squared_norm() const { return squared_norm_; }
  const LossSums& sums(int shard) const { return sums_[shard]; }

 private:
  const Problem* problem_;
  int task_, member_, shard_count_;
  Trained trained_;
  LossSums sums_[kMostShards];
  std::atomic<int> shards_done_;
  float squared_norm_;
};

// The curvature of a task of one member.
class CurvatureTracker {
 public:
  void Start(const Task& task, int minibatch_size, int shards);
  void AddSquaredGradients(const Minibatch& minibatch, int shard);
  void TakeStep();

 private:
  const Task* task_;
  int minibatch_size_, shard_count_;
  ZeroLayers sums_[kMostShards];
  float squared_values_[kMostShards];
};

}  // namespace ecppo::update
