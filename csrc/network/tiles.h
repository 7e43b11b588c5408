// Scratch memory and tile-sized products, shared by the forward and the backward pass.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "network/mlp.h"
#include "network/tile_ops.h"

namespace ecppo {

inline void Transpose(const float* matrix, int64_t rows, int64_t columns, float* out) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row)
      out[column * rows + row] = matrix[row * columns + column];
  }
}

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
    Transpose(matrix, rows, columns, data);
    return data;
  }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

inline Layer OfMember(const Layer& layer, int64_t member) {
  return {layer.weights + member * layer.inputs * layer.outputs,
          layer.biases + member * layer.outputs, layer.inputs, layer.outputs};
}

// out = start + left · right, for `left` [count, inner] and `right` [inner, width]. For each block
// of columns of `left` it then calls reuse(first column, columns, masks), which may change the
// masks.
template <class Reuse>
void MultiplyNonZeros(const float* left, int count, int inner, const float* right, int width,
                      In start, float* out, Reuse reuse) {
  const TileOps& ops = BestTileOps();
  for (int first = 0; first < inner; first += kTile) {
    const int block = std::min(kTile, inner - first);
    uint64_t masks[kTile] = {};
    ops.find_non_zeros({left + first, inner}, count, block, masks);
    ops.masked_product({left + first, inner, 1, masks}, count,
                       {right + int64_t{first} * width, width}, width, start, {out, width});
    start = {out, width};
    reuse(first, block, masks);
  }
}

}  // namespace ecppo
