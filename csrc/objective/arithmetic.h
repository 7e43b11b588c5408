// The clipped objective, written once for the CPU and for CUDA. Its specification is
// ecppo/ops/objective_reference.py.
//
// A platform supplies a `Team`, the threads that work on one minibatch, with two members:
//   Sum(count, term)  term(0) + ... + term(count - 1), each evaluated once, returned to every
//   thread IsLeader()        true in exactly one thread
#pragma once

#include <math.h>

#include <cstdint>

#if defined(__CUDACC__)
#define ECPPO_INLINE __device__ __forceinline__
#else
#define ECPPO_INLINE inline __attribute__((always_inline))
#endif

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
struct Totals {
  float surrogate, clip_scale, clipped, kl;
};

ECPPO_INLINE Totals operator+(const Totals& a, const Totals& b) {
  return {a.surrogate + b.surrogate, a.clip_scale + b.clip_scale, a.clipped + b.clipped,
          a.kl + b.kl};
}

// x normalises to ((x - origin) - mean) * scale. The origin is one of the values, so a constant
// array centres to exactly 0 instead of to a rounding error that `scale` would blow up.
struct Normaliser {
  float origin, mean, scale;
};

template <class Team>
ECPPO_INLINE Normaliser FitNormaliser(Team& team, const float* values, int64_t size) {
  const float origin = values[0];
  const float mean = team.Sum(size, [=](int64_t i) { return values[i] - origin; }) / size;
  const float squares = team.Sum(size, [=](int64_t i) {
    const float deviation = values[i] - origin - mean;
    return deviation * deviation;
  });
  return {origin, mean, 1.0f / (sqrtf(squares / size) + kStdEpsilon)};
}

// One sample's value under each head, or under each draw.
struct Members {
  const float* first;
  int64_t count, stride;
  float weight;  // 1 / count

  ECPPO_INLINE float MeanFrom(float origin) const {
    float sum = 0.0f;
    for (int64_t m = 0; m < count; ++m) sum += first[m * stride] - origin;
    return sum * weight;
  }

  // Centres before squaring, since E[x²] - E[x]² cancels in float32.
  ECPPO_INLINE float StandardDeviation() const {
    const float origin = first[0], mean = MeanFrom(origin);
    float squares = 0.0f;
    for (int64_t m = 0; m < count; ++m) {
      const float deviation = first[m * stride] - origin - mean;
      squares += deviation * deviation;
    }
    return sqrtf(squares * weight);
  }
};

struct SigmoidSchedule {
  float low, high, slope, midpoint;

  ECPPO_INLINE float operator()(float uncertainty) const {
    return low + (high - low) / (1.0f + expf(slope * (uncertainty - midpoint)));
  }
};

struct Surrogate {
  float value, derivative;  // The derivative is by the log-ratio.
  bool ratio_outside;
};

// min(r·A, clip(r, 1 - width, 1 + width)·A)
ECPPO_INLINE Surrogate ClippedSurrogate(float ratio, float advantage, float width) {
  const float lower = 1.0f - width, upper = 1.0f + width;
  // The comparisons below would drop a NaN width, which has to reach the loss.
  advantage = width == width ? advantage : width;
  const float raised = ratio < lower ? lower : ratio;
  const float bounded = raised > upper ? upper : raised;
  const float free = ratio * advantage, held = bounded * advantage;
  return {held < free ? held : free, held < free ? 0.0f : free, fabsf(ratio - 1.0f) > width};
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

  const Normaliser of_heads = FitNormaliser(team, advantages, heads * samples);
  const bool draws_are_heads = all.draws == all.advantages && draw_count == heads;
  const float draw_scale =
      draws_are_heads ? of_heads.scale : FitNormaliser(team, draws, draw_count * samples).scale;

  const float clip = coefficients[kClip];
  const SigmoidSchedule schedule{coefficients[kLow], coefficients[kHigh], coefficients[kSlope],
                                 coefficients[kMidpoint]};
  const float per_head = 1.0f / heads, per_draw = 1.0f / draw_count, per_sample = 1.0f / samples;
  const Totals totals = team.Sum(samples, [=](int64_t t) {
    const float mean = Members{advantages + t, heads, samples, per_head}.MeanFrom(of_heads.origin);
    const float advantage = (mean - of_heads.mean) * of_heads.scale;
    const float uncertainty =
        Members{draws + t, draw_count, samples, per_draw}.StandardDeviation() * draw_scale;
    const float clip_scale = schedule(uncertainty);
    const float log_ratio = log_prob[t] - old_log_prob[t], ratio = expf(log_ratio);
    const Surrogate surrogate = ClippedSurrogate(ratio, advantage, clip * clip_scale);
    gradient[t] = -surrogate.derivative * per_sample;
    uncertainties[t] = uncertainty;
    return Totals{surrogate.value, clip_scale, static_cast<float>(surrogate.ratio_outside),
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
