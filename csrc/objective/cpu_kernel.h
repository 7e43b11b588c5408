// The objective on the calling thread. A minibatch is too small to gain from XLA's thread pool.
#pragma once

#include <cstdint>
#include <type_traits>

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

  // Halving keeps the rounding error logarithmic in the number of terms.
  template <class Term, class T = std::invoke_result_t<Term, int64_t>>
  static T PairwiseSum(int64_t begin, int64_t end, const Term& term) {
    if (end - begin > kLeafSize) {
      const int64_t middle = begin + (end - begin) / 2;
      return PairwiseSum(begin, middle, term) + PairwiseSum(middle, end, term);
    }
    // The compiler may not reorder one float sum, but it can vectorise independent ones.
    constexpr int kLanes = std::is_same_v<T, float> ? 16 : 1;
    T lanes[kLanes] = {}, sum = {};
    for (; begin + kLanes <= end; begin += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lanes[lane] + term(begin + lane);
    }
    for (; begin < end; ++begin) sum = sum + term(begin);
    for (const T& lane : lanes) sum = sum + lane;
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
