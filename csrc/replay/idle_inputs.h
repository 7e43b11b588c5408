// Lets a first layer skip the weights of inputs that are zero in a whole minibatch.
//
// Without a gradient, Adam's moments only decay, and the weights coast along one direction. So any
// number of such steps can be made up for in one pass, just before the weights are next read. That
// is exact, but for the place of Adam's epsilon.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "replay/trained.h"

namespace ecppo::replay {

class IdleInputs {
 public:
  // The members' target networks follow at one of two speeds.
  IdleInputs(int inputs, std::array<float, 2> polyaks) : polyaks_(polyaks), debts_(inputs) {}

  // Begins a step that reads all these minibatches, and has a gradient from the first.
  void Need(const std::vector<Minibatch>& minibatches) {
    is_used_.assign(debts_.size(), false);
    minibatches.front().MarkNonZeros(is_used_);
    List(trained_);
    for (size_t n = 1; n < minibatches.size(); ++n) minibatches[n].MarkNonZeros(is_used_);
    List(read_);
  }
  void NeedAll() {
    is_used_.assign(debts_.size(), true);
    List(read_);
  }

  // Brings the weights that are needed up to date.
  void CatchUp(const Trained& stack, int member, int speed) const {
    const auto first = [&](const Mlp& mlp) { return mlp.layers[0].OfMember(member).weights; };
    const int64_t width = stack.parameters.layers[0].outputs;
    for (const int input : read_) {
      const Debt& debt = debts_[input];
      if (debt.mean_decay == 1) continue;
      const int64_t at = input * width;
      BestVectorOps().coast({debt.mean_decay, debt.variance_decay, debt.move, eps_,
                             debt.target_lag[speed], debt.target_move[speed]},
                            first(stack.parameters) + at, first(stack.mean) + at,
                            first(stack.variance) + at, first(stack.target) + at, width);
    }
  }

  const std::vector<int>& trained() const { return trained_; }

  // Ends a step, in which every member has caught up and then trained those inputs.
  void Skip(AdamStep step) {
    for (const int input : read_) debts_[input] = {};
    const float rate = step.step_size / std::sqrt(step.variance_scale);
    eps_ = step.eps / std::sqrt(step.variance_scale);
    for (Debt& debt : debts_) {
      debt.mean_decay *= float{kMeanDecay}, debt.variance_decay *= float{kVarianceDecay};
      debt.slowing *= kSlowing;
      debt.move += rate * debt.slowing;
      for (int n = 0; n < 2; ++n) {
        debt.target_lag[n] *= 1 - polyaks_[n];
        debt.target_move[n] += polyaks_[n] * (debt.move - debt.target_move[n]);
      }
    }
    for (const int input : trained_) debts_[input] = {};
  }

 private:
  static constexpr float kSlowing = 0.900450338f;  // kMeanDecay / sqrt(kVarianceDecay)

  // What the skipped steps of one input add up to, as in Coast.
  struct Debt {
    float mean_decay = 1, variance_decay = 1, slowing = 1, move = 0;
    float target_lag[2] = {1, 1}, target_move[2] = {0, 0};
  };

  void List(std::vector<int>& inputs) const {
    inputs.clear();
    for (size_t input = 0; input < is_used_.size(); ++input) {
      if (is_used_[input]) inputs.push_back(input);
    }
  }

  const std::array<float, 2> polyaks_;
  std::vector<Debt> debts_;
  std::vector<char> is_used_;
  std::vector<int> trained_, read_;
  float eps_ = 0;
};

}  // namespace ecppo::replay
