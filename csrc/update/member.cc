#include "update/member.h"

#include <algorithm>

namespace ecppo::update {

void Shard::Allocate(const Mlp& like, int extra) {
  const auto in_lines = [](int64_t floats) {
    return (floats + kWidthMultiple - 1) / kWidthMultiple * kWidthMultiple;
  };
  int64_t size = extra;
  for (const Layer& layer : like.layers) size += layer.weight_count() + in_lines(layer.outputs);
  float* free = memory.Zeros(size);
  gradient = like;
  gradient.members = 1;
  for (Layer& layer : gradient.layers) {
    layer.weights = free;
    layer.biases = free + layer.weight_count();
    free = layer.biases + in_lines(layer.outputs);
  }
  extra_gradient = free;
}

void Member::Start(const Problem& problem, int task, int member, int shards,
                   const std::vector<bool>& occurs) {
  problem_ = &problem, task_ = task, member_ = member, shard_count_ = shards, shards_done_ = 0;
  const Task& of = problem.tasks[task];
  const Mlp& mlp = of.parameters.network;
  const int log_stds = of.parameters.log_std ? mlp.outputs() : 0;
  for (int shard = 0; shard < shards; ++shard) shards_[shard].Allocate(mlp, log_stds);

  spans_.clear();
  const float* origin = shards_[0].memory.data();
  for (size_t l = 0; l < mlp.layers.size(); ++l) {
    const auto layer_of = [&](const Parameters& all) {
      return all.network.layers[l].OfMember(member);
    };
    const Layer own = layer_of(of.parameters), gradient = shards_[0].gradient.layers[l];
    const Layer mean = layer_of(of.mean), variance = layer_of(of.variance);
    const Span weights = {own.weights, mean.weights, variance.weights, gradient.weights - origin,
                          own.weight_count()};
    l == 0 ? AddRowsThatCanMove(weights, own.outputs, occurs) : AddSpan(weights);
    AddSpan({own.biases, mean.biases, variance.biases, gradient.biases - origin, own.outputs});
  }
  AddSpan({of.parameters.log_std, of.mean.log_std, of.variance.log_std,
           shards_[0].extra_gradient - origin, log_stds});
}

void Member::AddSpan(Span span) {
  if (span.size > 0) spans_.push_back(span);
}

// Adam leaves a weight alone whose gradient and both of whose moments are zero. So it is with
// those of a feature that never occurs, such as a pixel that nothing crosses.
void Member::AddRowsThatCanMove(Span weights, int width, const std::vector<bool>& occurs) {
  const auto is_zero = [&](const float* row) {
    return std::all_of(row, row + width, [](float value) { return value == 0.0f; });
  };
  for (int64_t first = 0, at = 0; at <= weights.size; at += width) {
    const bool moves =
        at < weights.size &&
        (occurs[at / width] || !is_zero(weights.variance + at) || !is_zero(weights.mean + at));
    if (moves) continue;
    AddSpan({weights.parameters + first, weights.mean + first, weights.variance + first,
             weights.offset + first, at - first});
    first = at + width;
  }
}

void Member::AddGradient(const Minibatch& minibatch, int shard) {
  Shard& own = shards_[shard];
  own.sums = {};
  Pass& pass = Pass::OfThisThread();
  pass.Start(problem_->tasks[task_].parameters.network, member_);
  pass.StartSums(own.gradient, 0);
  ForEachBlock(minibatch.observations, shard, shard_count_, [&](Block block) {
    float *hidden = pass.TemporaryHidden(), *cotangents = pass.Cotangents();
    const BlockOutputs at = {block, member_, pass.Forward(block, hidden), cotangents};
    AddLoss(*problem_, task_, minibatch, at, own.extra_gradient, own.sums);
    pass.AddGradient(block, hidden);
  });
  pass.FinishSums();

  if (++shards_done_ < shard_count_) return;
  shards_done_ = 0;
  squared_norm_ = 0.0f;
  for (const Span& span : spans_) {
    float* other = shard_count_ > 1 ? shards_[1].memory.data() + span.offset : nullptr;
    squared_norm_ +=
        BestVectorOps().merge_gradients(shards_[0].memory.data() + span.offset, other, span.size);
  }
}

void Member::TakeStep(AdamStep step) {
  for (const Span& span : spans_) {
    BestVectorOps().adam(step, shards_[0].memory.data() + span.offset, span.parameters, span.mean,
                         span.variance, span.size);
  }
}

void CurvatureTracker::Start(const Task& task, int minibatch_size, int shards) {
  task_ = &task, minibatch_size_ = minibatch_size, shard_count_ = shards;
  for (int shard = 0; shard < shards; ++shard) shards_[shard].Allocate(task.curvature.sums, 0);
}

void CurvatureTracker::AddSquaredGradients(const Minibatch& minibatch, int shard) {
  Shard& own = shards_[shard];
  own.sums = {};
  Pass& pass = Pass::OfThisThread();
  pass.Start(task_->parameters.network, 0);
  pass.StartSums(own.gradient, 0);
  ForEachBlock(minibatch.observations, shard, shard_count_, [&](Block block) {
    float *hidden = pass.TemporaryHidden(), repeats[kBlock], squares = 0.0f;
    const float* values = pass.Forward(block, hidden);
    const int32_t* first_sample = &minibatch.first_sample[block.first];
    for (int i = 0; i < block.count; ++i) {
      repeats[i] = first_sample[i + 1] - first_sample[i];
      squares += repeats[i] * values[i] * values[i];
    }
    own.sums.squared_values += squares;
    pass.AddSquaredGradients(block, hidden, repeats);
  });
  pass.FinishSums();
}

void CurvatureTracker::TakeStep() {
  const Curvature& curvature = task_->curvature;
  float squares = 0.0f;
  for (int shard = 0; shard < shard_count_; ++shard) squares += shards_[shard].sums.squared_values;
  const float scale = curvature.fixed_sigma ? 1.0f : squares / minibatch_size_;
  const float sigma = std::max(curvature.sigma * scale, curvature.sigma_floor);
  const float weight = *curvature.steps / (sigma * sigma), kept = 1.0f - curvature.alpha;
  for (int shard = 0; shard < shard_count_; ++shard) {
    const auto add = [weight, kept = shard == 0 ? kept : 1.0f](float* from, int64_t size,
                                                               float* to) {
      for (int64_t i = 0; i < size; ++i) to[i] = kept * to[i] + weight * from[i], from[i] = 0.0f;
    };
    for (size_t l = 0; l < curvature.sums.layers.size(); ++l) {
      const Layer &from = shards_[shard].gradient.layers[l], &to = curvature.sums.layers[l];
      add(from.weights, from.weight_count(), to.weights);
      add(from.biases, from.outputs, to.biases);
    }
  }
  *curvature.mass = kept * *curvature.mass + 1.0f;
  ++*curvature.steps;
}

}  // namespace ecppo::update
