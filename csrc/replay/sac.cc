#include "replay/sac.h"

#include <cmath>
#include <utility>
#include <vector>

#include "network/thread_pool.h"

namespace ecppo::replay {
namespace {

// As in ecppo/core/squashed.py.
constexpr float kLowestLogStd = -5.0f, kLogStdRange = 6.0f, kLogStdOffset = 1.0f;
constexpr float kVarianceFloor = 1e-8f;
constexpr float kLogRootTwoPi = 0.918938533f, kLogTwo = 0.693147181f;

// One dimension of a tanh-Gaussian's sample.
struct Sample {
  Sample() = default;
  Sample(float mean, float raw_scale, float noise)
      : share(1 / (1 + std::exp(-raw_scale - kLogStdOffset))),
        deviation(std::exp(kLowestLogStd + kLogStdRange * share) * noise),
        distance(std::abs(mean + deviation)),
        decay(std::exp(-2 * distance)),
        action(std::copysign((1 - decay) / (1 + decay), mean + deviation)) {}

  float LogDensity(float noise) const {
    const float log_slope = 2 * (kLogTwo - distance - std::log(1 + decay));
    return -0.5f * noise * noise - kLogRootTwoPi - (kLowestLogStd + kLogStdRange * share) -
           log_slope;
  }

  float share, deviation, distance, decay, action;
};

class Sac {
 public:
  explicit Sac(const SacProblem& problem)
      : p_(problem),
        features_(p_.observations.features),
        actions_(p_.actor.parameters.outputs() / 2),
        states_(p_.rows, features_),
        next_states_(p_.rows, features_),
        taken_(p_.rows, features_ + actions_),
        next_(p_.rows, features_ + actions_),
        proposed_(p_.rows, features_ + actions_),
        samples_(int64_t{p_.rows} * actions_),
        bonuses_(p_.rows),
        critics_(p_.critics.parameters.members),
        pieces_(std::min(p_.rows, std::max(2, states_.FewestPieces()))) {
    for (Critic& critic : critics_) {
      critic.gradient.Allocate(p_.critics.parameters.layers);
      for (auto* row : {&critic.next_values, &critic.targets, &critic.values}) row->resize(p_.rows);
      critic.slopes.resize(samples_.size());
    }
    for (Piece& piece : pieces_) piece.gradient.Allocate(p_.actor.parameters.layers);
  }

  void Run(float* losses, float* entropy) {
    const int critics = critics_.size(), pieces = pieces_.size();
    ThreadPool pool(std::max(critics, pieces) - 1);
    *entropy = 0;
    for (step_ = 0; step_ < p_.steps; ++step_) {
      pool.Run(pieces, [&](int piece) { Draw(piece); });
      pool.Run(critics, [&](int member) { ValueNextStates(member); });
      FindTargets();
      const AdamStep adam = p_.critics.adam.Next(0);
      pool.Run(critics, [&](int member) {
        TrainCritic(member, adam);
        if (ActorLearns()) ValueProposals(member);
      });
      if (!ActorLearns()) continue;
      pool.Run(pieces, [&](int piece) { AddActorGradient(piece); });
      *entropy += TrainActor() / (p_.steps / 2);
    }
    for (int m = 0; m < critics; ++m) losses[m] = critics_[m].loss / p_.steps;
  }

 private:
  struct Critic {
    ZeroLayers gradient;
    std::vector<float> next_values, targets, values;
    std::vector<float> slopes;  // Of the values by the proposed actions, [actions, rows].
    float loss = 0;
  };
  // Some rows of the actor's minibatch.
  struct Piece {
    ZeroLayers gradient;
    Scratch hidden;
    float entropy_sum, weight_sum;
  };

  bool ActorLearns() const { return step_ % 2; }
  int64_t First() const { return int64_t{step_} * p_.rows; }
  const float* ActorNoise(int row) const {
    return p_.actor_noise + (int64_t{step_ / 2} * p_.rows + row) * actions_;
  }

  Sample SampleOf(const float* outputs, int i, int64_t action, float noise) const {
    return {outputs[action * kOutputStride + i], outputs[(actions_ + action) * kOutputStride + i],
            noise};
  }

  // Fills a piece of every minibatch, with the actions that the actor samples.
  void Draw(int piece) {
    const Block block = next_states_.Piece(piece, pieces_.size());
    for (int row = block.first; row < block.first + block.count; ++row) {
      p_.observations.Standardise(p_.drawn_rows[First() + row], taken_.Row(row));
      std::copy_n(p_.actions + (First() + row) * actions_, actions_, taken_.Row(row) + features_);
      p_.observations.Standardise(p_.next_rows[First() + row], next_.Row(row));
      std::copy_n(next_.Row(row), features_, next_states_.Row(row));
      if (!ActorLearns()) continue;
      std::copy_n(taken_.Row(row), features_, states_.Row(row));
      std::copy_n(taken_.Row(row), features_, proposed_.Row(row));
    }
    Pass& pass = Pass::OfThisThread();
    pass.Start(p_.actor.parameters, 0);
    float* hidden = pieces_[piece].hidden.Reserve(kBlock * p_.actor.parameters.hidden_size());
    const float* outputs = pass.Forward(block, hidden);
    const float temperature = p_.entropy_backup * std::exp(*p_.log_temperature);
    for (int i = 0, row = block.first; i < block.count; ++i, ++row) {
      const float* noise = p_.next_noise + (First() + row) * actions_;
      float log_density = 0;
      for (int a = 0; a < actions_; ++a) {
        const Sample sample = SampleOf(outputs, i, a, noise[a]);
        next_.Row(row)[features_ + a] = sample.action;
        log_density += sample.LogDensity(noise[a]);
      }
      bonuses_[row] = -temperature * (log_density + p_.target_entropy);
    }
    if (!ActorLearns()) return;
    outputs = pass.Forward(states_.Piece(piece, pieces_.size()), hidden);
    for (int i = 0, row = block.first; i < block.count; ++i, ++row) {
      for (int a = 0; a < actions_; ++a) {
        const Sample sample = SampleOf(outputs, i, a, ActorNoise(row)[a]);
        samples_[int64_t{row} * actions_ + a] = sample;
        proposed_.Row(row)[features_ + a] = sample.action;
      }
    }
  }

  void ValueNextStates(int member) {
    Evaluate(p_.critics.target, member, next_, [&](Block block, const float* values) {
      std::copy_n(values, block.count, &critics_[member].next_values[block.first]);
    });
  }

  // The mean and the variance over the critics of one row's `values`.
  std::pair<float, float> Moments(std::vector<float> Critic::* values, int row) const {
    float sum = 0, squares = 0;
    for (const Critic& critic : critics_) sum += (critic.*values)[row];
    const float mean = sum / critics_.size();
    for (const Critic& critic : critics_) {
      squares += ((critic.*values)[row] - mean) * ((critic.*values)[row] - mean);
    }
    return {mean, squares / critics_.size()};
  }

  void FindTargets() {
    for (int row = 0; row < p_.rows; ++row) {
      const float deviation = std::sqrt(Moments(&Critic::next_values, row).second);
      const float shift = bonuses_[row] - p_.target_pessimism * deviation;
      for (Critic& critic : critics_) {
        critic.targets[row] = p_.returns[First() + row] +
                              p_.discounts[First() + row] * (critic.next_values[row] + shift);
      }
    }
  }

  void TrainCritic(int member, AdamStep adam) {
    Critic& own = critics_[member];
    own.loss += Regress(p_.critics.parameters, member, taken_, p_.rows, nullptr, own.targets.data(),
                        p_.weights + First(), own.gradient.layers());
    const float kept = 1 - p_.critics.adam.learning_rate * p_.weight_decay;
    for (const Layer& layer : p_.critics.parameters.layers) {
      float* weights = layer.OfMember(member).weights;
      for (int64_t i = 0, size = layer.weight_count(); i < size; ++i) weights[i] *= kept;
    }
    p_.critics.Descend(member, own.gradient.layers(), adam, p_.polyak);
  }

  // Rows are independent, so a slope can be found before its weight in the actor's loss is known.
  void ValueProposals(int member) {
    Critic& own = critics_[member];
    Pass& pass = Pass::OfThisThread();
    pass.Start(p_.critics.parameters, member);
    proposed_.ForEachBlock([&](Block block) {
      float* hidden = pass.TemporaryHidden();
      std::copy_n(pass.Forward(block, hidden), block.count, &own.values[block.first]);
      pass.InputSlopes(block, hidden, features_, actions_, {&own.slopes[block.first], p_.rows});
    });
  }

  // The slopes of the critics' mean less `pessimism` deviations, by one row's actions.
  void PessimisticSlopes(int row, float* slopes) const {
    const float count = critics_.size();
    const auto [mean, variance] = Moments(&Critic::values, row);
    const float penalty = p_.pessimism / std::sqrt(variance + kVarianceFloor);
    std::fill_n(slopes, actions_, 0.0f);
    for (const Critic& critic : critics_) {
      const float weight = (1 - penalty * (critic.values[row] - mean)) / count;
      for (int64_t a = 0; a < actions_; ++a) slopes[a] += weight * critic.slopes[a * p_.rows + row];
    }
  }

  void AddActorGradient(int number) {
    Piece& piece = pieces_[number];
    const Block block = states_.Piece(number, pieces_.size());
    Pass& pass = Pass::OfThisThread();
    pass.Start(p_.actor.parameters, 0);
    pass.StartSums(piece.gradient.layers(), 0);
    float* cotangents = pass.Cotangents();
    const float temperature = std::exp(*p_.log_temperature);
    std::vector<float> slopes(actions_);
    piece.entropy_sum = piece.weight_sum = 0;
    for (int i = 0, row = block.first; i < block.count; ++i, ++row) {
      const float weight = p_.weights[First() + row];
      PessimisticSlopes(row, slopes.data());
      for (int64_t a = 0; a < actions_; ++a) {
        const Sample& s = samples_[int64_t{row} * actions_ + a];
        const float by_mean = 2 * temperature * s.action - slopes[a] * (1 - s.action * s.action);
        const float by_log_std = by_mean * s.deviation - temperature;
        cotangents[a * kOutputStride + i] = weight / p_.rows * by_mean;
        cotangents[(actions_ + a) * kOutputStride + i] =
            weight / p_.rows * by_log_std * kLogStdRange * s.share * (1 - s.share);
        piece.entropy_sum -= weight * s.LogDensity(ActorNoise(row)[a]);
      }
      piece.weight_sum += weight;
    }
    pass.AddGradient(block, piece.hidden.data());
    pass.FinishSums();
  }

  // Returns the minibatch's entropy.
  float TrainActor() {
    const Layers& gradient = pieces_[0].gradient.layers();
    float entropy = 0, weight = 0;
    for (size_t n = 0; n < pieces_.size(); ++n) {
      entropy += pieces_[n].entropy_sum, weight += pieces_[n].weight_sum;
      for (size_t l = 0; l < gradient.size() && n > 0; ++l) {
        MoveSums(pieces_[n].gradient.layers()[l], gradient[l]);
      }
    }
    entropy /= std::max(weight, 1.0f);
    p_.actor.Descend(0, gradient, p_.actor.adam.Next(0));
    *p_.log_temperature += p_.temperature_rate * std::tanh(p_.target_entropy - entropy);
    return entropy;
  }

  const SacProblem& p_;
  const int features_, actions_;
  Minibatch states_, next_states_;     // The actor's inputs.
  Minibatch taken_, next_, proposed_;  // The critics': a state, and then an action.
  std::vector<Sample> samples_;        // Of the proposed actions, [rows, actions].
  std::vector<float> bonuses_;         // For the next actions' entropy.
  std::vector<Critic> critics_;
  std::vector<Piece> pieces_;
  int step_ = 0;
};

}  // namespace

void RunSac(const SacProblem& problem, float* losses, float* entropy) {
  Sac(problem).Run(losses, entropy);
}

}  // namespace ecppo::replay
