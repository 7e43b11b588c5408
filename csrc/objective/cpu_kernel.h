// The objective on the calling thread. A minibatch is too small to gain from XLA's thread pool.
#pragma once

#include <cstdint>

#include "objective/arithmetic.h"

namespace ecppo::objective {

class SingleThread {
 public:
  bool IsLeader() const { return true; }

  template <class Term>
  auto Sum(int64_t count, const Term& term) const {
    return PairwiseSum(0, count, term);
  }

 private:
  static constexpr int64_t kLeafSize = 256;

  static float AddLanes(Vector v) { return (v[0] + v[1]) + (v[2] + v[3]); }

  static Totals<float> AddLanes(const Totals<Vector>& v) {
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
    decltype(term(At<Vector>{})) lanes = {};
    for (; begin + kLanes <= end; begin += kLanes) lanes = lanes + local(At<Vector>{begin});
    auto sum = AddLanes(lanes);
    for (; begin < end; ++begin) sum = sum + local(At<float>{begin});
    return sum;
  }
};

inline void RunOnCpu(const Minibatches& minibatches) {
  SingleThread team;
  for (int64_t index = 0; index < minibatches.count; ++index) {
    EvaluateMinibatch(team, minibatches, index);
  }
}

}  // namespace ecppo::objective
