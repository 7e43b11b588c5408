#include "update/member.h"

#include <algorithm>

namespace ecppo::update {

void Member::Start(const Problem& problem, int task, int member, int shards,
                   const std::vector<bool>& occurs) {
  problem_ = &problem, task_ = task, member_ = member, shard_count_ = shards, shards_done_ = 0;
  const Task& of = problem.tasks[task];
  const auto own = [&](const Parameters& all) {
    Layers layers = all.network.layers;
    for (Layer& layer : layers) layer = layer.OfMember(member);
    return layers;
  };
  const int log_stds = of.parameters.log_std ? of.parameters.network.outputs() : 0;
  trained_.Start({own(of.parameters), own(of.mean), own(of.variance)}, 0, occurs, shards, log_stds);
  trained_.AddExtra(of.parameters.log_std, of.mean.log_std, of.variance.log_std, log_stds);
}

void Member::AddGradient(const Minibatch& minibatch, int shard, Out input_cotangents) {
  const ZeroLayers& gradient = trained_.gradient(shard);
  sums_[shard] = {};
  Pass& pass = Pass::OfThisThread();
  pass.Start(problem_->tasks[task_].parameters.network, member_);
  pass.StartSums(gradient.layers(), 0, input_cotangents);
  ForEachBlock(minibatch.observations, shard, shard_count_, [&](Block block) {
    float *hidden = pass.TemporaryHidden(), *cotangents = pass.Cotangents();
    const BlockOutputs at = {block, member_, pass.Forward(block, hidden), cotangents};
    AddLoss(*problem_, task_, minibatch, at, gradient.extra(), sums_[shard]);
    pass.AddGradient(block, hidden);
  });
  pass.FinishSums();

  if (++shards_done_ < shard_count_) return;
  shards_done_ = 0;
  squared_norm_ = trained_.Merge();
}

void CurvatureTracker::Start(const Task& task, int minibatch_size, int shards) {
  task_ = &task, minibatch_size_ = minibatch_size, shard_count_ = shards;
  for (int shard = 0; shard < shards; ++shard) sums_[shard].Allocate(task.curvature.sums.layers);
}

void CurvatureTracker::AddSquaredGradients(const Minibatch& minibatch, int shard) {
  squared_values_[shard] = 0.0f;
  Pass& pass = Pass::OfThisThread();
  pass.Start(task_->parameters.network, 0);
  pass.StartSums(sums_[shard].layers(), 0);
  ForEachBlock(minibatch.observations, shard, shard_count_, [&](Block block) {
    float *hidden = pass.TemporaryHidden(), repeats[kBlock], squares = 0.0f;
    const float* values = pass.Forward(block, hidden);
    const int32_t* first_sample = &minibatch.first_sample[block.first];
    for (int i = 0; i < block.count; ++i) {
      repeats[i] = first_sample[i + 1] - first_sample[i];
      squares += repeats[i] * values[i] * values[i];
    }
    squared_values_[shard] += squares;
    pass.AddSquaredGradients(block, hidden, repeats);
  });
  pass.FinishSums();
}

void CurvatureTracker::TakeStep() {
  const Curvature& curvature = task_->curvature;
  float squares = 0.0f;
  for (int shard = 0; shard < shard_count_; ++shard) squares += squared_values_[shard];
  const float scale = curvature.fixed_sigma ? 1.0f : squares / minibatch_size_;
  const float sigma = std::max(curvature.sigma * scale, curvature.sigma_floor);
  const float weight = *curvature.steps / (sigma * sigma), kept = 1.0f - curvature.alpha;
  for (int shard = 0; shard < shard_count_; ++shard) {
    const auto add = [weight, kept = shard == 0 ? kept : 1.0f](float* from, int64_t size,
                                                               float* to) {
      for (int64_t i = 0; i < size; ++i) to[i] = kept * to[i] + weight * from[i], from[i] = 0.0f;
    };
    for (size_t l = 0; l < curvature.sums.layers.size(); ++l) {
      const auto from = sums_[shard].layers()[l].arrays(), to = curvature.sums.layers[l].arrays();
      for (size_t n = 0; n < from.size(); ++n) add(from[n].data, from[n].size, to[n].data);
    }
  }
  *curvature.mass = kept * *curvature.mass + 1.0f;
  ++*curvature.steps;
}

}  // namespace ecppo::update
