// The clipped objective, written once for the CPU and for CUDA. Its specification is
// ecppo/kernels/objective_reference.py.
//
// A platform supplies a `Team`, the threads that work on one minibatch, with two members:
//   Sum(count, term)  visits each position below `count` once, as term(At<Real>), and returns the
//                     sum of the results, in floats, to every thread
//   IsLeader()        true in exactly one thread
#pragma once

#include <cstdint>

#include "objective/lanes.h"

namespace ecppo::objective {

// The layouts of the two small buffers.
enum Coefficient { kClip, kLow, kHigh, kSlope, kMidpoint, kCoefficientCount };
enum Statistic { kLoss, kClipScale, kClipFraction, kApproxKl, kStatisticCount };

constexpr float kStdEpsilon = 1e-8f;

// Independent minibatches, such as one per seed, stored one after another.
struct Minibatches {
  int64_t count, samples, heads, draw_count;
  const float* log_prob;      // [count, samples]
  const float* old_log_prob;  // [count, samples]
  const float* advantages;    // [count, heads, samples]
  const float* draws;         // [count, draw_count, samples]
  const float* coefficients;  // [count, kCoefficientCount]
  float* statistics;          // [count, kStatisticCount]
  float* gradient;            // [count, samples], of the loss by log_prob
  float* uncertainty;         // [count, samples]
};

// Sums over samples. It has no constructor, so that it can live in CUDA's shared memory.
template <class Real>
struct Totals {
  Real surrogate, clip_scale, clipped, kl;

  ECPPO_INLINE Totals operator+(const Totals& other) const {
    return {surrogate + other.surrogate, clip_scale + other.clip_scale, clipped + other.clipped,
            kl + other.kl};
  }
};

// x normalises to ((x - origin) - mean) * scale. The origin is one of the values, so a constant
// array centres to exactly 0 instead of to a rounding error that `scale` would blow up.
struct Normaliser {
  float origin, mean, scale;
};

template <class Team>
ECPPO_INLINE Normaliser FitNormaliser(Team& team, const float* values, int64_t size) {
  const float origin = values[0];
  const float mean = team.Sum(size, [=](auto at) { return at.Load(values) - origin; }) / size;
  const float squares = team.Sum(size, [=](auto at) {
    const auto deviation = at.Load(values) - origin - mean;
    return deviation * deviation;
  });
  return {origin, mean, 1.0f / (Sqrt(squares / size) + kStdEpsilon)};
}

// The advantages under each head, or under each draw: `count` rows of `samples`.
struct Members {
  const float* rows;
  int64_t count, samples;
  float weight;  // 1 / count

  template <class Real>
  ECPPO_INLINE Real MeanFrom(At<Real> at, Real origin) const {
    Real sum = {};
    for (int64_t m = 0; m < count; ++m) sum += at.Load(rows + m * samples) - origin;
    return sum * weight;
  }

  // Centres before squaring, since E[x²] - E[x]² cancels in float32.
  template <class Real>
  ECPPO_INLINE Real StandardDeviation(At<Real> at) const {
    const Real origin = at.Load(rows), mean = MeanFrom(at, origin);
    Real squares = {};
    for (int64_t m = 0; m < count; ++m) {
      const Real deviation = at.Load(rows + m * samples) - origin - mean;
      squares += deviation * deviation;
    }
    return Sqrt(squares * weight);
  }
};

struct SigmoidSchedule {
  float low, high, slope, midpoint;

  template <class Real>
  ECPPO_INLINE Real operator()(Real uncertainty) const {
    return low + (high - low) / (1.0f + Exp(slope * (uncertainty - midpoint)));
  }
};

// What the advantages alone decide about a sample.
template <class Real>
struct Weighed {
  Real advantage, uncertainty, clip_scale;
};

struct Weigher {
  Members heads, draws;
  Normaliser of_heads;
  float draw_scale;
  SigmoidSchedule schedule;

  template <class Real>
  ECPPO_INLINE Weighed<Real> operator()(At<Real> at) const {
    const Real mean = heads.MeanFrom(at, Real{} + of_heads.origin);
    const Real uncertainty = draws.StandardDeviation(at) * draw_scale;
    return {(mean - of_heads.mean) * of_heads.scale, uncertainty, schedule(uncertainty)};
  }
};

template <class Team>
ECPPO_INLINE Weigher FitWeigher(Team& team, Members heads, Members draws,
                                SigmoidSchedule schedule) {
  const Normaliser of_heads = FitNormaliser(team, heads.rows, heads.count * heads.samples);
  const bool draws_are_heads = draws.rows == heads.rows && draws.count == heads.count;
  const float draw_scale = draws_are_heads
                               ? of_heads.scale
                               : FitNormaliser(team, draws.rows, draws.count * draws.samples).scale;
  return {heads, draws, of_heads, draw_scale, schedule};
}

template <class Real>
struct Surrogate {
  Real value;
  Real derivative;     // By the log-ratio.
  Real ratio_outside;  // 1 or 0.
};

// min(r·A, clip(r, 1 - width, 1 + width)·A)
template <class Real>
ECPPO_INLINE Surrogate<Real> ClippedSurrogate(Real ratio, Real advantage, Real width) {
  const Real zero = {}, one = zero + 1.0f, lower = one - width, upper = one + width;
  // The comparisons below would drop a NaN width, which has to reach the loss.
  advantage = width == width ? advantage : width;
  const Real raised = ratio < lower ? lower : ratio;
  const Real bounded = raised > upper ? upper : raised;
  const Real free = ratio * advantage, held = bounded * advantage;
  return {held < free ? held : free, held < free ? zero : free, bounded == ratio ? zero : one};
}

template <class Team>
ECPPO_INLINE void EvaluateMinibatch(Team& team, const Minibatches& all, int64_t index) {
  const int64_t samples = all.samples, heads = all.heads, draw_count = all.draw_count;
  const float* log_prob = all.log_prob + index * samples;
  const float* old_log_prob = all.old_log_prob + index * samples;
  const float* advantages = all.advantages + index * heads * samples;
  const float* draws = all.draws + index * draw_count * samples;
  const float* coefficients = all.coefficients + index * kCoefficientCount;
  float* gradient = all.gradient + index * samples;
  float* uncertainties = all.uncertainty + index * samples;

  const float clip = coefficients[kClip];
  const SigmoidSchedule schedule{coefficients[kLow], coefficients[kHigh], coefficients[kSlope],
                                 coefficients[kMidpoint]};
  const Weigher weigher = FitWeigher(team, {advantages, heads, samples, 1.0f / heads},
                                     {draws, draw_count, samples, 1.0f / draw_count}, schedule);
  const float per_sample = 1.0f / samples;
  const Totals<float> totals = team.Sum(samples, [=](auto at) {
    using Real = decltype(at.Load(log_prob));
    const auto [advantage, uncertainty, clip_scale] = weigher(at);
    const Real log_ratio = at.Load(log_prob) - at.Load(old_log_prob), ratio = Exp(log_ratio);
    const Surrogate<Real> surrogate = ClippedSurrogate(ratio, advantage, clip * clip_scale);
    at.Store(gradient, -surrogate.derivative * per_sample);
    at.Store(uncertainties, uncertainty);
    return Totals<Real>{surrogate.value, clip_scale, surrogate.ratio_outside,
                        ratio - 1.0f - log_ratio};
  });

  if (team.IsLeader()) {
    float* statistics = all.statistics + index * kStatisticCount;
    statistics[kLoss] = -totals.surrogate / samples;
    statistics[kClipScale] = totals.clip_scale / samples;
    statistics[kClipFraction] = totals.clipped / samples;
    statistics[kApproxKl] = totals.kl / samples;
  }
}

}  // namespace ecppo::objective
