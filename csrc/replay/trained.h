// A stack of networks with Adam's moments and, for Q-functions, target networks.
#pragma once

#include <cstdint>

#include "network/pass.h"
#include "replay/minibatch.h"
#include "update/adam.h"

namespace ecppo::replay {

struct Trained {
  Mlp parameters, mean, variance;
  Mlp target;  // An actor's has no layers.
  update::Adam adam;

  // Applies and clears a member's `gradient`, and moves its target network by the share `polyak`.
  // Unless null, only the weights of the listed `inputs` are moved in the first layer.
  void Descend(int member, const Layers& gradient, AdamStep step, float polyak = 0,
               const std::vector<int>* inputs = nullptr) const {
    const VectorOps& ops = BestVectorOps();
    for (size_t l = 0; l < gradient.size(); ++l) {
      const auto of = [&](const Mlp& mlp) { return mlp.layers[l].OfMember(member).arrays(); };
      const auto sums = gradient[l].arrays(), own = of(parameters), first = of(mean),
                 second = of(variance);
      for (size_t n = 0; n < sums.size(); ++n) {
        float* follower = target.layers.empty() ? nullptr : of(target)[n].data;
        const auto move = [&](int64_t at, int64_t size) {
          ops.adam(step, sums[n].data + at, own[n].data + at, first[n].data + at,
                   second[n].data + at, size);
          if (follower) ops.average_into(polyak, own[n].data + at, follower + at, size);
        };
        if (inputs && l == 0 && n == 0) {
          const int64_t width = gradient[0].outputs;
          for (const int input : *inputs) move(input * width, width);
          continue;
        }
        // A piece is still in the first cache when its target follows it.
        constexpr int64_t kPiece = 1024;
        for (int64_t at = 0; at < sums[n].size; at += kPiece) {
          move(at, std::min(kPiece, sums[n].size - at));
        }
      }
    }
  }
};

// Calls visit(block, outputs) with one member's outputs [outputs, kOutputStride] for each block.
template <class Visit>
void Evaluate(const Mlp& mlp, int member, const Minibatch& inputs, const Visit& visit) {
  Pass& pass = Pass::OfThisThread();
  pass.Start(mlp, member);
  inputs.ForEachBlock(
      [&](Block block) { visit(block, pass.Forward(block, pass.TemporaryHidden())); });
}

// Adds the gradient of half the mean weighted squared error of one output per row, and returns that
// loss. Null `outputs` choose the first.
inline float Regress(const Mlp& mlp, int member, const Minibatch& inputs, int rows,
                     const int32_t* outputs, const float* targets, const float* weights,
                     const Layers& gradient) {
  Pass& pass = Pass::OfThisThread();
  pass.Start(mlp, member);
  pass.StartSums(gradient, 0);
  float loss = 0;
  inputs.ForEachBlock([&](Block block) {
    float* hidden = pass.TemporaryHidden();
    const float* values = pass.Forward(block, hidden);
    float* cotangents = pass.Cotangents();
    for (int i = 0, row = block.first; i < block.count; ++i, ++row) {
      const int64_t at = (outputs ? int64_t{outputs[row]} * kOutputStride : 0) + i;
      const float error = values[at] - targets[row];
      cotangents[at] = weights[row] * error / rows;
      loss += 0.5f * cotangents[at] * error;
    }
    pass.AddGradient(block, hidden);
  });
  pass.FinishSums();
  return loss;
}

}  // namespace ecppo::replay
