// Scratch memory and tile-sized products, shared by the forward and the backward pass.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "network/mlp.h"
#include "network/tile_ops.h"

namespace ecppo {

// Memory that starts on a cache line, since a vector load across two lines costs double.
class Scratch {
 public:
  float* Reserve(size_t floats) {
    lines_.resize(floats / 16 + 1);
    return reinterpret_cast<float*>(lines_.data());
  }
  float* Zeros(size_t floats) {
    float* data = Reserve(floats);
    std::fill_n(data, floats, 0.0f);
    return data;
  }
  const float* Transposed(const float* matrix, int64_t rows, int64_t columns) {
    float* data = Reserve(rows * columns);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        data[column * rows + row] = matrix[row * columns + column];
      }
    }
    return data;
  }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

inline uint64_t LowBits(int count) {
  return count == kTile ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

inline Layer OfMember(const Layer& layer, int64_t member) {
  return {layer.weights + member * layer.inputs * layer.outputs,
          layer.biases + member * layer.outputs, layer.inputs, layer.outputs};
}

// out = start + left · right, for `left` [count, inner] and `right` [inner, width].
inline void MultiplyNonZeros(const float* left, int count, int inner, const float* right, int width,
                             In start, float* out) {
  const TileOps& ops = BestTileOps();
  uint64_t masks[kTile];
  for (int first = 0; first < inner; first += kTile) {
    const int block = std::min(kTile, inner - first);
    if (inner % kWidthMultiple == 0) {
      ops.find_non_zeros({left + first, inner}, count, block, masks);
    } else {
      std::fill_n(masks, count, LowBits(block));
    }
    ops.masked_product({left + first, inner, 1, masks}, count,
                       {right + int64_t{first} * width, width}, width, start, {out, width});
    start = {out, width};
  }
}

}  // namespace ecppo
