// The objective on the calling thread. A minibatch is too small to gain from XLA's thread pool.
#pragma once

#include <cstdint>

#include "objective/arithmetic.h"

namespace ecppo::objective {

template <class Lanes>
class SingleThread {
 public:
  bool IsLeader() const { return true; }

  template <class Term>
  auto Sum(int64_t count, const Term& term) const {
    return PairwiseSum(0, count, term);
  }

 private:
  static constexpr int64_t kLeafSize = 64 * kLanesOf<Lanes>;
  static constexpr int kLanes = kLanesOf<Lanes>;

  static float AddLanes(Lanes v) {
    float sum = 0.0f;
    for (int i = 0; i < kLanes; i += 4) sum += (v[i] + v[i + 1]) + (v[i + 2] + v[i + 3]);
    return sum;
  }

  static Totals<float> AddLanes(const Totals<Lanes>& v) {
    return {AddLanes(v.surrogate), AddLanes(v.clip_scale), AddLanes(v.clipped), AddLanes(v.kl)};
  }

  // Halving keeps the rounding error logarithmic in the number of terms.
  template <class Term>
  static auto PairwiseSum(int64_t begin, int64_t end, const Term& term)
      -> decltype(term(At<float>{})) {
    if (end - begin > kLeafSize) {
      const int64_t middle = begin + (end - begin) / (2 * kLanes) * kLanes;
      return PairwiseSum(begin, middle, term) + PairwiseSum(middle, end, term);
    }
    const Term local = term;  // Stores cannot alias a copy, so its captures stay in registers.
    decltype(term(At<Lanes>{})) lanes = {};
    for (; begin + kLanes <= end; begin += kLanes) lanes = lanes + local(At<Lanes>{begin});
    auto sum = AddLanes(lanes);
    for (; begin < end; ++begin) sum = sum + local(At<float>{begin});
    return sum;
  }
};

template <class Lanes = Vector>
void RunOnCpu(const Minibatches& minibatches) {
  SingleThread<Lanes> team;
  for (int64_t index = 0; index < minibatches.count; ++index) {
    EvaluateMinibatch(team, minibatches, index);
  }
}

// RunOnCpu on 256 bits, linked on x86-64 only.
void RunOnAvx2(const Minibatches& minibatches);

}  // namespace ecppo::objective
