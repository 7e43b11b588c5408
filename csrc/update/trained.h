// One network's parameters with their gradient, and Adam on them.
#pragma once

#include <cstdint>
#include <vector>

#include "network/layer.h"

namespace ecppo::update {

constexpr int kMostShards = 2;

// Of one member.
struct Moving {
  Layers parameters, mean, variance;
};

class Trained {
 public:
  // The layer `reader` reads features, of which `occurs` says whether they are ever not zero.
  // Each shard has its own gradient, with `extra` floats behind it for AddExtra.
  void Start(const Moving& layers, size_t reader, const std::vector<bool>& occurs, int shards,
             int extra = 0);
  void AddExtra(float* parameters, float* mean, float* variance, int size);
  const ZeroLayers& gradient(int shard) const { return gradients_[shard]; }

  // Both work on one of `parts` shares of the parameters. The first adds up the shards' gradients,
  // always in the same order, and returns the sum of the squares.
  float Merge(int part = 0, int parts = 1);
  void TakeStep(AdamStep step, int part = 0, int parts = 1);

 private:
  // Consecutive parameters.
  struct Span {
    float *parameters, *mean, *variance;
    int64_t offset;  // Of their gradient within a shard's memory.
    int64_t size;

    Span Piece(int64_t first, int64_t end) const {
      return {parameters + first, mean + first, variance + first, offset + first, end - first};
    }
    Span Share(int part, int parts) const {
      return Piece(size * part / parts, size * (part + 1) / parts);
    }
  };
  void AddSpan(Span span);
  void AddRowsThatCanMove(Span weights, int width, const std::vector<bool>& occurs);

  int shards_;
  ZeroLayers gradients_[kMostShards];
  std::vector<Span> spans_;
};

}  // namespace ecppo::update
