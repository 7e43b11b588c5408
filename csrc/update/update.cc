#include "update/update.h"

#include <algorithm>
#include <deque>

#include "network/background.h"
#include "network/thread_pool.h"
#include "update/losses.h"
#include "update/member.h"

namespace ecppo::update {
namespace {

// With few networks, halves of a minibatch balance two cores. Each half has its own gradient, which
// pays only if the network is small beside the minibatch. This depends on sizes alone.
int CountShards(const Problem& problem, int networks) {
  const int size = problem.minibatch_size;
  const auto* store = std::get_if<RowStore>(&problem.observations);
  const bool pays = !store || (networks < 4 && store->features() <= size);
  return pays && size >= 128 ? kMostShards : 1;
}

// The shares into which a torso's norm and Adam are cut, and the most threads that it keeps busy.
constexpr int kTorsoParts = 4;

// Minibatches are prepared so many at once, since one alone would keep all other threads waiting.
constexpr int kAhead = 4;

std::vector<bool> FeaturesThatOccur(const RowStore& store) {
  std::vector<bool> occurs(store.features());
  int missing = store.features();
  const Entry* end = store.end(store.distinct_count() - 1);
  for (const Entry* entry = store.begin(0); entry != end && missing > 0; ++entry) {
    if (!occurs[entry->index]) occurs[entry->index] = true, --missing;
  }
  return occurs;
}

// A step has two rounds of independent jobs: gradients, and then Adam, which needs their joint
// norm. The curvature at a step's new weights joins the next step's rounds.
class Updater {
 public:
  Outcome Run(const Problem& problem) {
    Start(problem);
    ThreadPool pool(std::max((networks_ + curvatures_) * shards_, torso_parts_) - 1);
    pool.Run(DueAt(0), [&](int step) { Prepare(step); });

    std::vector<Metrics> metrics(problem.tasks.size());
    int step = 0;
    bool stopped = false;
    for (; step < problem.steps; ++step) {
      const int curvatures_due = step > 0 ? curvatures_ : 0;
      torso_parts_ ? AddGradientsThroughTorso(pool, step, curvatures_due)
                   : AddGradients(pool, step, networks_, curvatures_due);
      stopped = Measure(MinibatchAt(step), metrics);
      if (stopped) break;
      TakeSteps(pool, step, curvatures_due);
    }
    if (curvatures_ > 0 && step > 0) {
      if (!stopped) AddGradients(pool, step, 0, curvatures_);
      for (int n = 0; n < curvatures_; ++n) trackers_[n].TakeStep();
    }
    const float measured = step + stopped;
    for (auto& [loss, uncertainty, scale, fraction, kl, entropy] : metrics) {
      for (float* sum : {&loss, &uncertainty, &scale, &fraction, &kl, &entropy}) *sum /= measured;
    }
    return {metrics, step};
  }

 private:
  void Start(const Problem& problem) {
    problem_ = &problem, networks_ = curvatures_ = 0;
    for (const Task& task : problem.tasks) networks_ += task.parameters.network.members;
    shards_ = CountShards(problem, networks_);
    while (members_.size() < static_cast<size_t>(networks_)) members_.emplace_back();
    while (trackers_.size() < problem.tasks.size()) trackers_.emplace_back();
    const auto* store = std::get_if<RowStore>(&problem.observations);
    torso_parts_ = store ? 0 : kTorsoParts;
    if (store) background_.Find(*store);
    const std::vector<bool> occurs =
        store ? FeaturesThatOccur(*store) : StartTorso(std::get<SharedTorso>(problem.observations));
    for (size_t number = 0, n = 0; number < problem.tasks.size(); ++number) {
      const Task& task = problem.tasks[number];
      for (int member = 0; member < task.parameters.network.members; ++member) {
        members_[n++].Start(problem, number, member, shards_, occurs);
      }
      if (task.curvature.sums.layers.empty()) continue;
      trackers_[curvatures_++].Start(task, problem.minibatch_size, shards_);
    }
  }

  // Returns the features that occur.
  std::vector<bool> StartTorso(const SharedTorso& shared) {
    const Layers& layers = shared.problem.layers;
    torso_.Start(shared.problem);
    std::vector<bool> occurs = torso_.FeaturesThatOccur();
    const size_t reader = layers.size() - (shared.problem.has_memory() ? 2 : 0);
    of_torso_.Start({layers, shared.mean, shared.variance}, reader, occurs, 1);
    return occurs;
  }

  // A torso has the memory to select one minibatch at a time.
  int ahead() const { return torso_parts_ ? 1 : kAhead; }
  // How many minibatches, from this step's on, have to be prepared before it.
  int DueAt(int step) const {
    return step % ahead() ? 0 : std::min(ahead(), problem_->steps - step);
  }
  Minibatch& MinibatchAt(int step) { return minibatches_[step % (ahead() + 1)]; }
  void Prepare(int step) { MinibatchAt(step).Assign(*problem_, step, torso_, background_); }

  // The second shards come in reverse, so that both ends of the list start with the first network
  // and the short jobs in the middle even out the cores.
  void AddGradients(ThreadPool& pool, int step, int networks, int curvatures) {
    const int jobs = networks + curvatures;
    pool.Run(jobs * shards_, [&](int number) {
      const int shard = number / jobs, job = shard == 0 ? number : 2 * jobs - 1 - number;
      if (job < networks) return members_[job].AddGradient(MinibatchAt(step), shard);
      trackers_[job - networks].AddSquaredGradients(MinibatchAt(step - 1), shard);
    });
  }

  // All networks add to the features' cotangents, so one job takes them all through its shard.
  void AddGradientsThroughTorso(ThreadPool& pool, int step, int curvatures) {
    Minibatch& minibatch = MinibatchAt(step);
    torso_.Forward(pool, minibatch.of_torso, minibatch.observations);
    const Out cotangents = torso_.StartCotangents();
    pool.Run(shards_, [&](int shard) {
      for (int n = 0; n < networks_; ++n) members_[n].AddGradient(minibatch, shard, cotangents);
    });
    AddGradients(pool, step, 0, curvatures);
    torso_.Backward(pool, of_torso_.gradient(0).layers());
    pool.Run(kTorsoParts,
             [&](int part) { torso_squares_[part] = of_torso_.Merge(part, kTorsoParts); });
  }

  void TakeSteps(ThreadPool& pool, int step, int curvatures) {
    float squares = 0.0f;
    for (int n = 0; n < networks_; ++n) squares += members_[n].squared_norm();
    for (int part = 0; part < torso_parts_; ++part) squares += torso_squares_[part];
    const AdamStep adam = problem_->adam.Next(squares);
    // The minibatches go in the middle, so that a network stays on the core that has its gradient.
    const int due = DueAt(step + 1), middle = (networks_ + torso_parts_) / 2;
    pool.Run(networks_ + torso_parts_ + due, [&](int job) {
      if (middle <= job && job < middle + due) return Prepare(step + 1 + job - middle);
      if (job >= middle) job -= due;
      if (job >= networks_) return of_torso_.TakeStep(adam, job - networks_, torso_parts_);
      if (job < curvatures) trackers_[job].TakeStep();
      members_[job].TakeStep(adam);
    });
  }

  // Adds this step's metrics to those of each task, and says whether a policy has moved too far.
  bool Measure(const Minibatch& minibatch, std::vector<Metrics>& metrics) {
    const float size = problem_->minibatch_size;
    bool too_far = false;
    for (int n = 0; n < networks_; ++n) {
      const int number = members_[n].task();
      const Task& task = problem_->tasks[number];
      Metrics& total = metrics[number];
      float kl = 0.0f;
      for (int shard = 0; shard < shards_; ++shard) {
        const LossSums& sums = members_[n].sums(shard);
        total.loss += sums.loss / size / task.parameters.network.members;
        total.clip_fraction += sums.clipped / size;
        total.entropy += sums.entropy / size;
        kl += sums.kl / size;
      }
      if (!std::holds_alternative<PolicyLoss>(task.loss)) continue;
      total.approx_kl += kl;
      total.uncertainty += minibatch.clippings[number].mean_uncertainty;
      total.clip_scale += minibatch.clippings[number].mean_scale;
      too_far |= kl > problem_->kl_limit;
    }
    return too_far;
  }

  const Problem* problem_;
  int networks_, curvatures_, shards_, torso_parts_;
  std::deque<Member> members_;
  std::deque<CurvatureTracker> trackers_;
  Minibatch minibatches_[kAhead + 1];
  Background background_;
  torso::Torso torso_;
  Trained of_torso_;
  float torso_squares_[kTorsoParts];
};

}  // namespace

Outcome Run(const Problem& problem) {
  thread_local Updater updater;  // Keeps its memory between calls.
  return updater.Run(problem);
}

}  // namespace ecppo::update
