// One network's share of an update: its gradient, Adam on its parameters, and its curvature.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "network/pass.h"
#include "network/scratch.h"
#include "update/losses.h"
#include "update/update.h"

namespace ecppo::update {

constexpr int kMostShards = 2;

// The sums of one network over one part of a minibatch's distinct observations.
struct alignas(64) Shard {
  // Zeros in the shape of one member of `like`, with `extra` floats behind them.
  void Allocate(const Mlp& like, int extra);

  Mlp gradient;
  float* extra_gradient;
  LossSums sums;
  Scratch memory;
};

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
  // Shards may run at the same time. The last to end adds them up, always in the same order.
  void AddGradient(const Minibatch& minibatch, int shard);
  void TakeStep(AdamStep step);

  int task() const { return task_; }
  float squared_norm() const { return squared_norm_; }
  const LossSums& sums(int shard) const { return shards_[shard].sums; }

 private:
  // Consecutive parameters.
  struct Span {
    float *parameters, *mean, *variance;
    int64_t offset;  // Of their gradient within a shard's memory.
    int64_t size;
  };
  void AddSpan(Span span);
  void AddRowsThatCanMove(Span weights, int width, const std::vector<bool>& occurs);

  const Problem* problem_;
  int task_, member_, shard_count_;
  Shard shards_[kMostShards];
  std::vector<Span> spans_;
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
  Shard shards_[kMostShards];
};

}  // namespace ecppo::update
