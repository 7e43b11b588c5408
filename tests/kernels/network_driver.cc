// Runs the network kernel's arithmetic on random odd shapes, in buffers of exactly the stated
// sizes, for the sanitizers to watch. Prints the instruction set; exits with 1 on a wrong result.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <thread>

#include "network/argsort.h"
#include "network/mlp.h"

using namespace ecppo;
using Floats = std::vector<float>;

double Dot(const Floats& left, const Floats& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

bool CheckRandomCase(unsigned seed) {
  std::mt19937 random(seed);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  const auto draw = [&](size_t size, unsigned percent, float scale) {
    Floats values(size);
    for (float& value : values) {
      if (random() % 100 < percent) value = std::normal_distribution<float>(0, scale)(random);
    }
    return values;
  };

  const int features = up_to(150), capacity = up_to(200), count = up_to(200), depth = up_to(4);
  std::vector<int32_t> index(RowStore::kIndexWordsPerRow * capacity + RowStore::kIndexHeaderWords);
  std::vector<Entry> entries(capacity * features);
  RowStore store(index.data(), entries.data(), capacity, features);
  store.Clear();
  const Floats inputs = draw(capacity * features, seed % 2 ? 100 : up_to(10) - 1, 1);
  if (!store.Write(0, capacity, inputs.data(), nullptr)) return false;
  if (store.Write(capacity, 1, inputs.data(), nullptr)) return false;
  std::vector<int32_t> rows(count);
  for (int32_t& row : rows) row = up_to(capacity) - 1;
  Selection batch;
  if (!batch.Assign(store, rows.data(), count)) return false;

  Mlp mlp{{}, up_to(3), static_cast<Activation>(seed % 3)};
  std::vector<Floats> weights(depth), biases(depth), weight_sums(depth), bias_sums(depth);
  std::vector<LayerGradient> gradients;
  for (int l = 0, width = features; l < depth; ++l) {
    const int outputs = l > 0 && l + 1 == depth ? up_to(70) : kWidthMultiple * up_to(18);
    weight_sums[l] = weights[l] = draw(mlp.members * width * outputs, 100, 1 / std::sqrt(width));
    bias_sums[l] = biases[l] = draw(mlp.members * outputs, 100, 0.3f);
    mlp.layers.push_back({weights[l].data(), biases[l].data(), width, outputs});
    gradients.push_back({weight_sums[l].data(), bias_sums[l].data()});
    width = outputs;
  }
  Floats outputs(mlp.members * count * mlp.outputs()), unsaved = outputs;
  Floats saved(mlp.saved_size(count));
  const Floats cotangents = draw(outputs.size(), 70, 1);
  Forward(mlp, batch, unsaved.data(), nullptr);
  Forward(mlp, batch, outputs.data(), saved.data());
  SumSquaredGradients(mlp, batch, saved.data(), gradients);
  Backward(mlp, batch, saved.data(), cotangents.data(), gradients);

  std::vector<uint32_t> keys(count);
  for (uint32_t& key : keys) key = seed % 5 ? random() : ~0u - random() % 3;
  ArgsortRandomKeys(keys.data(), count, rows.data());
  const auto by_key = [&](int32_t a, int32_t b) { return keys[a] < keys[b]; };

  // The outputs are linear in the last layer's parameters.
  const double gap = Dot(cotangents, outputs) - Dot(weights.back(), weight_sums.back()) -
                     Dot(biases.back(), bias_sums.back());
  return std::abs(gap) < 1e-2 && outputs == unsaved &&
         std::is_sorted(rows.begin(), rows.end(), by_key);
}

int main() {
  bool passed[2] = {true, true};
  const auto run = [&](unsigned half) {
    for (unsigned seed = 60 * half; seed < 60 * (half + 1); ++seed) {
      passed[half] &= CheckRandomCase(seed);
    }
  };
  std::thread other(run, 1);  // Seeds train on several threads at once.
  run(0);
  other.join();
  std::puts(BestTileOps().name);
  return !(passed[0] && passed[1]);
}
