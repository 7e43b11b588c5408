#include "update/trained.h"

#include <algorithm>

namespace ecppo::update {

void Trained::Start(const Moving& layers, size_t reader, const std::vector<bool>& occurs,
                    int shards, int extra) {
  shards_ = shards;
  for (int shard = 0; shard < shards; ++shard) gradients_[shard].Allocate(layers.parameters, extra);
  spans_.clear();
  for (size_t l = 0; l < layers.parameters.size(); ++l) {
    const auto own = layers.parameters[l].arrays(), sums = gradients_[0].layers()[l].arrays();
    const auto mean = layers.mean[l].arrays(), variance = layers.variance[l].arrays();
    for (size_t n = 0; n < own.size(); ++n) {
      if (own[n].size == 0) continue;
      const Span span = {own[n].data, mean[n].data, variance[n].data,
                         sums[n].data - gradients_[0].data(), own[n].size};
      const bool reads = l == reader && n == 0;
      reads ? AddRowsThatCanMove(span, layers.parameters[l].outputs, occurs) : AddSpan(span);
    }
  }
}

void Trained::AddExtra(float* parameters, float* mean, float* variance, int size) {
  AddSpan({parameters, mean, variance, gradients_[0].extra() - gradients_[0].data(), size});
}

void Trained::AddSpan(Span span) {
  if (span.size > 0) spans_.push_back(span);
}

// Adam leaves a weight alone whose gradient and both of whose moments are zero. So it is with
// those of a feature that never occurs, such as a pixel that nothing crosses.
void Trained::AddRowsThatCanMove(Span weights, int width, const std::vector<bool>& occurs) {
  const auto is_zero = [&](const float* row) {
    return std::all_of(row, row + width, [](float value) { return value == 0.0f; });
  };
  for (int64_t first = 0, at = 0; at <= weights.size; at += width) {
    const bool moves =
        at < weights.size &&
        (occurs[at / width] || !is_zero(weights.variance + at) || !is_zero(weights.mean + at));
    if (moves) continue;
    AddSpan(weights.Piece(first, at));
    first = at + width;
  }
}

float Trained::Merge(int part, int parts) {
  float squares = 0.0f;
  for (const Span& whole : spans_) {
    const Span span = whole.Share(part, parts);
    float* other = shards_ > 1 ? gradients_[1].data() + span.offset : nullptr;
    squares +=
        BestVectorOps().merge_gradients(gradients_[0].data() + span.offset, other, span.size);
  }
  return squares;
}

void Trained::TakeStep(AdamStep step, int part, int parts) {
  for (const Span& whole : spans_) {
    const Span span = whole.Share(part, parts);
    BestVectorOps().adam(step, gradients_[0].data() + span.offset, span.parameters, span.mean,
                         span.variance, span.size);
  }
}

}  // namespace ecppo::update
