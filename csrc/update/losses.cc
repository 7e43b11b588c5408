#include "update/losses.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "objective/arithmetic.h"
#include "objective/cpu_kernel.h"

namespace ecppo::update {
namespace {

using objective::Exp;
using objective::Vector;
constexpr int kLanes = 4;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kHalfLogTwoPi = 0.918938533f;
constexpr Vector kZero = {};

template <class Function>
ECPPO_INLINE Vector EachLane(Function value) {
  return Vector{value(0), value(1), value(2), value(3)};
}

float Total(Vector v) { return (v[0] + v[1]) + (v[2] + v[3]); }

// Four consecutive samples of a block. Lanes past its end repeat the last and count for nothing.
struct Four {
  ECPPO_INLINE Four(const Minibatch& minibatch, Block block, int first, int end) {
    for (int lane = 0; lane < kLanes; ++lane) {
      samples[lane] = std::min(first + lane, end - 1);
      rows[lane] = minibatch.rows[samples[lane]];
      columns[lane] = minibatch.slots[samples[lane]] - block.first;
    }
    past_end = Vector{0, 1, 2, 3} - static_cast<float>(end - first);
  }

  ECPPO_INLINE Vector Counted(Vector values) const { return past_end < 0.0f ? values : kZero; }
  ECPPO_INLINE Vector OfSamples(const std::vector<float>& values) const {
    return EachLane([&](int lane) { return values[samples[lane]]; });
  }
  template <class T>
  ECPPO_INLINE Vector OfRows(const T* table, int64_t width, int column) const {
    return EachLane(
        [&](int lane) { return static_cast<float>(table[rows[lane] * width + column]); });
  }
  ECPPO_INLINE Vector Output(const float* outputs, int64_t output) const {
    return EachLane([&](int lane) { return outputs[output * kOutputStride + columns[lane]]; });
  }
  // Equal observations have equal Jacobians, so their cotangents add up.
  ECPPO_INLINE void AddTo(float* cotangents, int64_t output, Vector values) const {
    values = Counted(values);
    for (int lane = 0; lane < kLanes; ++lane) {
      cotangents[output * kOutputStride + columns[lane]] += values[lane];
    }
  }

  int32_t samples[kLanes], rows[kLanes], columns[kLanes];
  Vector past_end;
};

template <class Body>
ECPPO_INLINE void ForEachFour(const Minibatch& minibatch, Block block, Body body) {
  const int end = minibatch.first_sample[block.first + block.count];
  for (int first = minibatch.first_sample[block.first]; first < end; first += kLanes) {
    body(Four(minibatch, block, first, end));
  }
}

// The action's log-probability and the entropy, and the derivatives of both by each output.
struct Policy {
  Vector log_prob, entropy;
  Vector *log_prob_slopes, *entropy_slopes;
};

void Categorical(const Problem& problem, const Four& four, const float* outputs, Policy& policy) {
  const Samples& samples = problem.samples;
  const int width = problem.parameters.actor.outputs(), groups = problem.groups.size();
  for (int group = 0, first = 0; group < groups; first += problem.groups[group++]) {
    const int size = problem.groups[group];
    Vector *shares = policy.log_prob_slopes + first, *logs = policy.entropy_slopes + first;
    Vector largest = kZero - kInfinity, total = kZero, entropy = kZero;
    for (int j = 0; j < size; ++j) {
      logs[j] = four.Output(outputs, first + j);
      if (samples.allowed) {
        logs[j] =
            four.OfRows(samples.allowed, width, first + j) != 0.0f ? logs[j] : kZero - kInfinity;
      }
      largest = largest > logs[j] ? largest : logs[j];
    }
    for (int j = 0; j < size; ++j) total += shares[j] = Exp(logs[j] -= largest);
    const Vector log_total = EachLane([&](int lane) { return std::log(total[lane]); });
    const Vector choice = four.OfRows(samples.choices, groups, group);
    for (int j = 0; j < size; ++j) {
      shares[j] /= total;
      logs[j] -= log_total;
      policy.log_prob += choice == static_cast<float>(j) ? logs[j] : kZero;
      logs[j] = logs[j] == -kInfinity ? kZero : logs[j];  // 0 · log 0 is 0.
      entropy -= shares[j] * logs[j];
    }
    for (int j = 0; j < size; ++j) {
      logs[j] = -shares[j] * (logs[j] + entropy);
      shares[j] = (choice == static_cast<float>(j) ? kZero + 1.0f : kZero) - shares[j];
    }
    policy.entropy += entropy;
  }
}

class Gaussian {
 public:
  Gaussian(const float* log_std, int size) : precisions_(size), gradient_(size) {
    for (int j = 0; j < size; ++j) {
      precisions_[j] = std::exp(-log_std[j]);
      log_normaliser_ += log_std[j] + kHalfLogTwoPi;
    }
  }

  void Evaluate(const float* actions, const Four& four, const float* outputs, Policy& policy) {
    const int size = precisions_.size();
    for (int j = 0; j < size; ++j) {
      const Vector z = (four.OfRows(actions, size, j) - four.Output(outputs, j)) * precisions_[j];
      policy.log_prob -= 0.5f * z * z;
      policy.log_prob_slopes[j] = z * precisions_[j];
      gradient_[j].slope = z * z - 1.0f;
    }
    policy.log_prob -= log_normaliser_;
    policy.entropy += log_normaliser_ + 0.5f * size;
  }

  void AddToGradient(Vector by_log_prob, Vector by_entropy) {
    for (auto& [slope, sum] : gradient_) sum += by_log_prob * slope + by_entropy;
  }
  void AddGradientTo(float* log_std_gradient) const {
    for (const auto& part : gradient_) *log_std_gradient++ += Total(part.sum);
  }

 private:
  struct OfLogStd {
    Vector slope, sum;
  };
  std::vector<float> precisions_;
  std::vector<OfLogStd> gradient_;
  float log_normaliser_ = 0.0f;
};

// The chosen rows of `table`, as a row per column.
objective::Members Gather(In table, const std::vector<int32_t>& rows, std::vector<float>& memory) {
  const int64_t size = rows.size(), columns = table.stride;
  memory.resize(columns * size);
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < size; ++i) memory[j * size + i] = table.data[rows[i] * columns + j];
  }
  return {memory.data(), columns, size, 1.0f / columns};
}

}  // namespace

void Minibatch::SortSamples(const int32_t* order, int32_t size) {
  const std::vector<int32_t>& slot_of = observations.slot_of_row;
  rows.resize(size);
  slots.resize(size);
  first_sample.assign(observations.distinct.size() + 1, 0);
  for (const int32_t slot : slot_of) ++first_sample[slot];
  std::partial_sum(first_sample.begin(), first_sample.end(), first_sample.begin());
  for (int32_t i = size - 1; i >= 0; --i) {
    const int32_t sample = --first_sample[slot_of[i]];
    rows[sample] = order[i];
    slots[sample] = slot_of[i];
  }
}

void Minibatch::Assign(const Problem& problem, int step) {
  using namespace objective;
  const int32_t size = problem.minibatch_size;
  const int32_t* order = problem.orders + int64_t{step} * size;
  observations.Assign(problem.store, order, size);
  SortSamples(order, size);

  const Samples& samples = problem.samples;
  const Rates& rates = problem.rates;
  const bool draws_are_heads = samples.draws.data == samples.policy_advantages.data &&
                               samples.draws.stride == samples.policy_advantages.stride;
  const Members heads = Gather(samples.policy_advantages, rows, heads_);
  const Members draws = draws_are_heads ? heads : Gather(samples.draws, rows, draws_);
  SingleThread<Vector> team;
  const Weigher weigher = FitWeigher(
      team, heads, draws, {rates.phi_low, rates.phi_high, rates.phi_slope, rates.phi_midpoint});
  advantages.resize(size);
  clip_widths.resize(size);
  std::vector<float> uncertainties(size);
  const auto weigh = [&, clip = rates.clip](auto at) {
    const auto sample = weigher(at);
    at.Store(advantages.data(), sample.advantage);
    at.Store(clip_widths.data(), clip * sample.clip_scale);
    at.Store(uncertainties.data(), sample.uncertainty);
    return sample.clip_scale;
  };
  mean_clip_scale = team.Sum(size, weigh) / size;
  mean_uncertainty = team.Sum(size, [&](auto at) { return at.Load(uncertainties.data()); }) / size;
}

void AddPolicyLoss(const Problem& problem, const Minibatch& minibatch, Block block,
                   const float* outputs, float* cotangents, float* log_std_gradient,
                   LossSums& sums) {
  const int width = problem.parameters.actor.outputs();
  const bool is_gaussian = problem.groups.empty();
  const float per_sample = 1.0f / problem.minibatch_size;
  const float by_entropy = -problem.rates.entropy_weight * per_sample;
  Gaussian gaussian(problem.parameters.log_std, is_gaussian ? width : 0);
  std::vector<Vector> slopes(2 * width);
  Vector surrogates = {}, clipped = {}, kl = {}, entropy = {};
  ForEachFour(minibatch, block, [&](const Four& four) {
    Policy policy = {kZero, kZero, slopes.data(), slopes.data() + width};
    if (is_gaussian) {
      gaussian.Evaluate(problem.samples.actions, four, outputs, policy);
    } else {
      Categorical(problem, four, outputs, policy);
    }
    const Vector log_ratio = policy.log_prob - four.OfRows(problem.samples.log_probs, 1, 0);
    const Vector ratio = Exp(log_ratio);
    const auto surrogate = objective::ClippedSurrogate(ratio, four.OfSamples(minibatch.advantages),
                                                       four.OfSamples(minibatch.clip_widths));
    const Vector by_log_prob = -per_sample * surrogate.derivative;
    for (int j = 0; j < width; ++j) {
      four.AddTo(cotangents, j,
                 by_log_prob * policy.log_prob_slopes[j] + by_entropy * policy.entropy_slopes[j]);
    }
    gaussian.AddToGradient(four.Counted(by_log_prob), four.Counted(kZero + by_entropy));
    surrogates += four.Counted(surrogate.value);
    clipped += four.Counted(surrogate.ratio_outside);
    kl += four.Counted(ratio - 1.0f - log_ratio);
    entropy += four.Counted(policy.entropy);
  });
  gaussian.AddGradientTo(log_std_gradient);
  sums.surrogate += Total(surrogates);
  sums.clipped += Total(clipped);
  sums.kl += Total(kl);
  sums.entropy += Total(entropy);
}

void AddValueLoss(const Problem& problem, const Minibatch& minibatch, Block block, int member,
                  const float* outputs, float* cotangents, LossSums& sums) {
  const int members = problem.parameters.critic.members;
  const float weight = problem.rates.value_weight / members / problem.minibatch_size;
  const Vector clip = kZero + problem.rates.value_clip;
  Vector squares = {};
  ForEachFour(minibatch, block, [&](const Four& four) {
    const Vector change =
        four.Output(outputs, 0) - four.OfRows(problem.samples.old_values, members, member);
    const Vector wanted = four.OfRows(problem.samples.advantages, members, member);
    const Vector raised = change < -clip ? -clip : change;
    const Vector free = change - wanted, held = (raised > clip ? clip : raised) - wanted;
    const auto flat = held * held > free * free;
    squares += four.Counted(flat ? held * held : free * free);
    four.AddTo(cotangents, 0, flat ? kZero : weight * free);
  });
  sums.value_loss += 0.5f * Total(squares);
}

}  // namespace ecppo::update
