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
  ECPPO_INLINE Vector Weighted(float value, const float* weights) const {
    return weights ? value * OfRows(weights, 1, 0) : kZero + value;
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

void Categorical(const PolicyLoss& loss, int width, const Four& four, const float* outputs,
                 Policy& policy) {
  const int groups = loss.groups.size();
  for (int group = 0, first = 0; group < groups; first += loss.groups[group++]) {
    const int size = loss.groups[group];
    Vector *shares = policy.log_prob_slopes + first, *logs = policy.entropy_slopes + first;
    Vector largest = kZero - kInfinity, total = kZero, entropy = kZero;
    for (int j = 0; j < size; ++j) {
      logs[j] = four.Output(outputs, first + j);
      if (loss.allowed) {
        logs[j] = four.OfRows(loss.allowed, width, first + j) != 0.0f ? logs[j] : kZero - kInfinity;
      }
      largest = largest > logs[j] ? largest : logs[j];
    }
    for (int j = 0; j < size; ++j) total += shares[j] = Exp(logs[j] -= largest);
    const Vector log_total = EachLane([&](int lane) { return std::log(total[lane]); });
    const Vector choice = four.OfRows(loss.choices, groups, group);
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

void AddPolicyLoss(const Task& task, const PolicyLoss& loss, const Minibatch& minibatch,
                   const Clipping& clipping, BlockOutputs at, float* log_std_gradient,
                   LossSums& sums) {
  const int width = task.parameters.network.outputs();
  const bool is_gaussian = loss.groups.empty();
  const float per_sample = 1.0f / minibatch.rows.size();
  Gaussian gaussian(task.parameters.log_std, is_gaussian ? width : 0);
  std::vector<Vector> slopes(2 * width);
  Vector surrogates = {}, clipped = {}, kl = {}, entropy = {};
  ForEachFour(minibatch, at.block, [&](const Four& four) {
    Policy policy = {kZero, kZero, slopes.data(), slopes.data() + width};
    if (is_gaussian) {
      gaussian.Evaluate(loss.actions, four, at.outputs, policy);
    } else {
      Categorical(loss, width, four, at.outputs, policy);
    }
    const Vector log_ratio = policy.log_prob - four.OfRows(loss.log_probs, 1, 0);
    const Vector ratio = Exp(log_ratio);
    const auto surrogate = objective::ClippedSurrogate(ratio, four.OfSamples(clipping.advantages),
                                                       four.OfSamples(clipping.widths));
    const Vector share = four.Weighted(per_sample, task.sample_weights);
    const Vector by_log_prob = -share * surrogate.derivative;
    const Vector by_entropy = -loss.entropy_weight * share;
    for (int j = 0; j < width; ++j) {
      four.AddTo(at.cotangents, j,
                 by_log_prob * policy.log_prob_slopes[j] + by_entropy * policy.entropy_slopes[j]);
    }
    gaussian.AddToGradient(four.Counted(by_log_prob), four.Counted(by_entropy));
    surrogates += four.Counted(surrogate.value);
    clipped += four.Counted(surrogate.ratio_outside);
    kl += four.Counted(ratio - 1.0f - log_ratio);
    entropy += four.Counted(policy.entropy);
  });
  gaussian.AddGradientTo(log_std_gradient);
  sums.loss -= Total(surrogates);
  sums.clipped += Total(clipped);
  sums.kl += Total(kl);
  sums.entropy += Total(entropy);
}

void AddValueLoss(const Task& task, const ValueLoss& loss, const Minibatch& minibatch,
                  BlockOutputs at, LossSums& sums) {
  const int members = task.parameters.network.members;
  const float per_sample = loss.weight / members / minibatch.rows.size();
  const Vector clip = kZero + loss.clip;
  Vector squares = {};
  ForEachFour(minibatch, at.block, [&](Four four) {
    for (int lane = 0; lane < kLanes && loss.actions; ++lane) {
      four.columns[lane] += loss.actions[four.rows[lane]] * kOutputStride;
    }
    const Vector change =
        four.Output(at.outputs, 0) - four.OfRows(loss.old_values, members, at.member);
    const Vector wanted = four.OfRows(loss.advantages, members, at.member);
    const Vector raised = change < -clip ? -clip : change;
    const Vector free = change - wanted, held = (raised > clip ? clip : raised) - wanted;
    const auto flat = held * held > free * free;
    squares += four.Counted(flat ? held * held : free * free);
    const Vector share = four.Weighted(per_sample, task.sample_weights);
    four.AddTo(at.cotangents, 0, flat ? kZero : share * free);
  });
  sums.loss += 0.5f * Total(squares);
}

}  // namespace

void Clipping::Assign(const PolicyLoss& loss, const std::vector<int32_t>& rows) {
  using namespace objective;
  const int32_t size = rows.size();
  const bool draws_are_heads =
      loss.draws.data == loss.advantages.data && loss.draws.stride == loss.advantages.stride;
  const Members heads = Gather(loss.advantages, rows, heads_);
  const Members draws = draws_are_heads ? heads : Gather(loss.draws, rows, draws_);
  SingleThread<Vector> team;
  const Weigher weigher = FitWeigher(
      team, heads, draws, {loss.phi_low, loss.phi_high, loss.phi_slope, loss.phi_midpoint});
  advantages.resize(size);
  widths.resize(size);
  std::vector<float> uncertainties(size);
  const auto weigh = [&, clip = loss.clip](auto at) {
    const auto sample = weigher(at);
    at.Store(advantages.data(), sample.advantage);
    at.Store(widths.data(), clip * sample.clip_scale);
    at.Store(uncertainties.data(), sample.uncertainty);
    return sample.clip_scale;
  };
  mean_scale = team.Sum(size, weigh) / size;
  mean_uncertainty = team.Sum(size, [&](auto at) { return at.Load(uncertainties.data()); }) / size;
}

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

void Minibatch::Assign(const Problem& problem, int step, torso::Torso& shared,
                       const Background& background) {
  const int32_t size = problem.minibatch_size;
  const int32_t* order = problem.orders + int64_t{step} * size;
  if (const auto* torso = std::get_if<SharedTorso>(&problem.observations)) {
    const int32_t* copies = torso->sequences + int64_t{step} * torso->sequence_count;
    shared.Select({order, order + size}, {copies, copies + torso->sequence_count}, of_torso,
                  observations);
  } else {
    observations.Assign(std::get<RowStore>(problem.observations), order, size, &background);
  }
  SortSamples(order, size);
  clippings.resize(problem.tasks.size());
  for (size_t task = 0; task < clippings.size(); ++task) {
    if (const auto* loss = std::get_if<PolicyLoss>(&problem.tasks[task].loss)) {
      clippings[task].Assign(*loss, rows);
    }
  }
}

void AddLoss(const Problem& problem, int task, const Minibatch& minibatch, BlockOutputs at,
             float* log_std_gradient, LossSums& sums) {
  const Task& own = problem.tasks[task];
  if (const auto* loss = std::get_if<PolicyLoss>(&own.loss)) {
    AddPolicyLoss(own, *loss, minibatch, minibatch.clippings[task], at, log_std_gradient, sums);
  } else {
    AddValueLoss(own, std::get<ValueLoss>(own.loss), minibatch, at, sums);
  }
}

}  // namespace ecppo::update
