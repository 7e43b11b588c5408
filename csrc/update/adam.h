// Adam after a clip of the gradient's norm. Its specification is ecppo/kernels/adam.py.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "network/vector_ops.h"

namespace ecppo::update {

struct Adam {
  // Counts a step, whose whole gradient has this squared norm.
  AdamStep Next(float squared_norm) const {
    const float norm = std::sqrt(squared_norm);
    *count += *count < std::numeric_limits<int32_t>::max();
    const auto mass = [&](float decay) {
      return 1.0f - std::pow(decay, static_cast<float>(*count));
    };
    return {norm < max_norm ? 1.0f : max_norm / norm, learning_rate / mass(kMeanDecay),
            1.0f / mass(kVarianceDecay), eps};
  }

  float learning_rate, eps, max_norm;
  int32_t* count;
};

struct AdamArray {
  const float* gradient;
  float *parameters, *mean, *variance;
  int64_t size;
};

// One step on gradients that were computed elsewhere.
inline void TakeAdamStep(const Adam& adam, const std::vector<AdamArray>& arrays) {
  const VectorOps& ops = BestVectorOps();
  float squares = 0.0f;
  for (const AdamArray& array : arrays) {
    // Without a second gradient it only reads.
    squares += ops.merge_gradients(const_cast<float*>(array.gradient), nullptr, array.size);
  }
  const AdamStep step = adam.Next(squares);
  constexpr int64_t kPiece = 2048;
  alignas(64) float piece[kPiece];  // `ops.adam` clears its gradient.
  for (const auto& [gradient, parameters, mean, variance, size] : arrays) {
    for (int64_t at = 0; at < size; at += kPiece) {
      const int64_t length = std::min(kPiece, size - at);
      std::copy_n(gradient + at, length, piece);
      ops.adam(step, piece, parameters + at, mean + at, variance + at, length);
    }
  }
}

}  // namespace ecppo::update
