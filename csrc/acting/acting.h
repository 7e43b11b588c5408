// The small jobs around the actor in one step of a rollout: standardising, and sampling.
// Their specifications are ecppo/core/moments.py and ecppo/core/distributions.py.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace ecppo::acting {

// Running moments of `features` columns. They change in place.
struct Moments {
  float *weight, *mean, *variance;
  int64_t features;

  static constexpr float kVarianceFloor = 1e-8f, kFurthest = 20.0f, kLargest = 1e15f;

  // Starts a feature anew if the second batch shows that the first held a glitch.
  void ConfirmBy(const float* rows, int64_t count) const {
    if (*weight >= count + 0.5f) return;
    for (int64_t k = 0; k < features; ++k) {
      float size = 1;
      for (int64_t i = 0; i < count; ++i) size = std::max(size, std::abs(rows[i * features + k]));
      if (std::abs(mean[k]) + std::sqrt(variance[k]) > kFurthest * size) {
        mean[k] = 0, variance[k] = size * size;
      }
    }
  }

  void Add(const float* rows, int64_t count) const {
    ConfirmBy(rows, count);
    std::vector<float> sums(4 * features);
    float *centre = sums.data(), *squares = centre + features;
    float *low = squares + features, *high = low + features;
    for (int64_t k = 0; k < features; ++k) {
      const float deviation = std::sqrt(variance[k] + kVarianceFloor);
      const float reach = *weight < 1 ? kLargest : kFurthest * deviation;
      low[k] = mean[k] - reach, high[k] = mean[k] + reach;
    }
    const auto winsorised = [&](int64_t i, int64_t k) {
      return std::min(std::max(rows[i * features + k], low[k]), high[k]);  // A NaN stays.
    };
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < features; ++k) centre[k] += winsorised(i, k);
    }
    for (int64_t k = 0; k < features; ++k) centre[k] /= count;
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < features; ++k) {
        const float distance = winsorised(i, k) - centre[k];
        squares[k] += distance * distance;
      }
    }
    const float share = count / (*weight += count);
    for (int64_t k = 0; k < features; ++k) {
      const float shift = centre[k] - mean[k];
      variance[k] =
          (1 - share) * (variance[k] + share * shift * shift) + share * squares[k] / count;
      mean[k] += share * shift;
    }
  }

  void Standardise(const float* rows, int64_t count, float* out) const {
    constexpr float kLimit = 10.0f;
    std::vector<float> scales(features);
    for (int64_t k = 0; k < features; ++k) scales[k] = 1 / std::sqrt(variance[k] + kVarianceFloor);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = 0; k < features; ++k) {
        const float value = (rows[i * features + k] - mean[k]) * scales[k];
        out[i * features + k] = std::min(std::max(value, -kLimit), kLimit);  // A NaN stays.
      }
    }
  }
};

inline void Bar(const bool* allowed, int64_t size, float* outputs) {
  for (int64_t n = 0; n < size; ++n) {
    if (!allowed[n]) outputs[n] = -std::numeric_limits<float>::infinity();
  }
}

// For each row and each of its groups of logits, the place of the largest after Gumbel noise.
inline void Choose(const float* logits, const float* noise, int64_t rows, const int32_t* sizes,
                   int64_t groups, int32_t* choices) {
  for (int64_t n = 0; n < rows * groups; ++n) {
    const int size = sizes[n % groups];
    int32_t best = 0;
    for (int j = 1; j < size; ++j)
      best = logits[j] + noise[j] > logits[best] + noise[best] ? j : best;
    choices[n] = best, logits += size, noise += size;
  }
}

inline void Perturb(const float* means, const float* noise, int64_t rows, const float* log_std,
                    int64_t size, float* actions) {
  for (int64_t j = 0; j < size; ++j) {
    const float scale = std::exp(log_std[j]);
    for (int64_t n = j; n < rows * size; n += size) actions[n] = means[n] + scale * noise[n];
  }
}

}  // namespace ecppo::acting
