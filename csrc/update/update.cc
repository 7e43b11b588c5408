#include "update/update.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "network/crew.h"
#include "update/learner.h"
#include "update/losses.h"

namespace ecppo::update {
namespace {

// With few networks, halves of a minibatch balance two cores. Each half has its own gradient, which
// pays only if the network is small beside the minibatch. This depends on sizes alone.
int CountShards(const Problem& problem) {
  const Mlp& critic = problem.parameters.critic;
  const bool few_networks = critic.members < 3;
  const int size = problem.minibatch_size;
  return few_networks && size >= 128 && critic.layers.front().inputs <= size ? kMostShards : 1;
}

std::vector<bool> FeaturesThatOccur(const RowStore& store) {
  std::vector<bool> occurs(store.features());
  int missing = store.features();
  const Entry* end = store.end(store.distinct_count() - 1);
  for (const Entry* entry = store.begin(0); entry != end && missing > 0; ++entry) {
    if (!occurs[entry->index]) occurs[entry->index] = true, --missing;
  }
  return occurs;
}

// A step has two rounds of independent tasks: gradients, and then Adam, which needs their joint
// norm. The curvature at a step's new weights joins the next step's rounds.
class Updater {
 public:
  Outcome Run(const Problem& problem) {
    problem_ = &problem;
    networks_ = 1 + problem.parameters.critic.members;
    shards_ = CountShards(problem);
    const bool has_curvature = !problem.curvature.sums.layers.empty();
    Crew crew((networks_ + has_curvature) * shards_ - 1);
    while (learners_.size() < static_cast<size_t>(networks_)) learners_.emplace_back();
    const std::vector<bool> occurs = FeaturesThatOccur(problem.store);
    for (int n = 0; n < networks_; ++n) learners_[n].Start(problem, n - 1, shards_, occurs);
    if (has_curvature) curvature_.Start(problem, shards_);
    MinibatchAt(0).Assign(problem, 0);

    sums_ = {};
    int step = 0;
    bool stopped = false;
    for (; step < problem.steps; ++step) {
      const bool curvature_due = has_curvature && step > 0;
      AddGradients(crew, step, networks_, curvature_due);
      stopped = Measure(MinibatchAt(step)) > problem.rates.kl_limit;
      if (stopped) break;
      TakeSteps(crew, step, curvature_due);
    }
    if (has_curvature && step > 0) {
      if (!stopped) AddGradients(crew, step, 0, true);
      curvature_.TakeStep();
    }
    const float measured = step + stopped;
    return {{sums_.uncertainty / measured, sums_.clip_scale / measured,
             sums_.clip_fraction / measured, sums_.approx_kl / measured, sums_.entropy / measured,
             sums_.policy_loss / measured, sums_.value_loss / measured},
            static_cast<float>(step)};
  }

 private:
  Minibatch& MinibatchAt(int step) { return minibatches_[step % 2]; }

  // The second shards come in reverse, so that both ends of the list start with the actor and the
  // short tasks in the middle even out the cores.
  void AddGradients(Crew& crew, int step, int networks, bool curvature_due) {
    const int jobs = networks + curvature_due;
    crew.Run(jobs * shards_, [&](int task) {
      const int shard = task / jobs, job = shard == 0 ? task : 2 * jobs - 1 - task;
      if (job < networks) return learners_[job].AddGradient(MinibatchAt(step), shard);
      curvature_.AddSquaredGradients(MinibatchAt(step - 1), shard);
    });
  }

  void TakeSteps(Crew& crew, int step, bool curvature_due) {
    const AdamStep adam = NextAdamStep();
    crew.Run(networks_ + 1, [&](int task) {
      if (task < networks_) {
        if (task == 0 && curvature_due) curvature_.TakeStep();
        learners_[task].TakeStep(adam);
      } else if (step + 1 < problem_->steps) {
        MinibatchAt(step + 1).Assign(*problem_, step + 1);
      }
    });
  }

  AdamStep NextAdamStep() {
    const Rates& rates = problem_->rates;
    float squares = 0.0f;
    for (int n = 0; n < networks_; ++n) squares += learners_[n].squared_norm();
    const float norm = std::sqrt(squares);
    int32_t& count = *problem_->adam_count;
    count += count < std::numeric_limits<int32_t>::max();
    const auto mass = [&](float decay) {
      return 1.0f - std::pow(decay, static_cast<float>(count));
    };
    return {norm < rates.max_norm ? 1.0f : rates.max_norm / norm,
            rates.learning_rate / mass(kMeanDecay), 1.0f / mass(kVarianceDecay), rates.adam_eps};
  }

  // Adds this step's metrics to the sums, and returns its approx_kl.
  float Measure(const Minibatch& minibatch) {
    const float size = problem_->minibatch_size;
    float kl = 0.0f;
    for (int shard = 0; shard < shards_; ++shard) {
      const LossSums& actor = learners_[0].sums(shard);
      kl += actor.kl / size;
      sums_.clip_fraction += actor.clipped / size;
      sums_.entropy += actor.entropy / size;
      sums_.policy_loss -= actor.surrogate / size;
      for (int n = 1; n < networks_; ++n) {
        sums_.value_loss += learners_[n].sums(shard).value_loss / size / (networks_ - 1);
      }
    }
    sums_.approx_kl += kl;
    sums_.uncertainty += minibatch.mean_uncertainty;
    sums_.clip_scale += minibatch.mean_clip_scale;
    return kl;
  }

  const Problem* problem_;
  int networks_, shards_;
  std::deque<Learner> learners_;
  CurvatureTracker curvature_;
  Minibatch minibatches_[2];
  Metrics sums_;
};

}  // namespace

Outcome Run(const Problem& problem) {
  thread_local Updater updater;  // Keeps its memory between calls.
  return updater.Run(problem);
}

}  // namespace ecppo::update
