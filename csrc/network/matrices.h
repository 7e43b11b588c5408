// Small helpers for writing products.
#pragma once

#include <cstring>

#include "network/layer.h"

namespace ecppo {

// out = transpose(matrix), or with kAdd, out += transpose(matrix).
template <bool kAdd>
void Transpose(In matrix, int rows, int columns, Out out) {
  using Quad = float __attribute__((vector_size(16)));
  const auto load = [](const float* from) {
    Quad values;
    std::memcpy(&values, from, sizeof values);
    return values;
  };
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  if (rows % 4 || columns % 4) {
    for (int j = 0; j < columns; ++j) {
      for (int i = 0; i < rows; ++i) {
        float& to = out.data[j * out.stride + i];
        to = matrix.data[i * matrix.stride + j] + (kAdd ? to : 0.0f);
      }
    }
    return;
  }
  for (int i = 0; i < rows; i += 4) {
    for (int j = 0; j < columns; j += 4) {
      const auto row = [&](int r) { return load(matrix.data + (i + r) * matrix.stride + j); };
      const Quad a = low(row(0), row(2)), b = low(row(1), row(3));
      const Quad c = high(row(0), row(2)), d = high(row(1), row(3));
      Quad turned[] = {low(a, b), high(a, b), low(c, d), high(c, d)};
      for (int r = 0; r < 4; ++r) {
        float* to = out.data + (j + r) * out.stride + i;
        if (kAdd) turned[r] += load(to);
        std::memcpy(to, &turned[r], sizeof(Quad));
      }
    }
  }
}

// The transpose of some of a layer's weights: those of `count` inputs from `first` on.
inline In TransposeWeights(const Layer& layer, int first, int count, Scratch& memory) {
  const int stride = StrideFor(count);
  Transpose<false>({layer.weights + int64_t{first} * layer.outputs, layer.outputs}, count,
                   layer.outputs, {memory.Reserve(int64_t{stride} * layer.outputs), stride});
  return {memory.data(), stride};
}

inline Factors AsIs(In matrix) { return {matrix.data, matrix.stride, 1}; }
inline Factors Transposed(In matrix) { return {matrix.data, 1, matrix.stride}; }

// sums [rows, width] += left [rows, inner] · right
inline Product Accumulation(int rows, int inner, int width, In right, Out sums) {
  return {rows, inner, width, right, sums, sums};
}

// Room for `rows` of this width.
inline Out Reserve(Scratch& memory, int64_t rows, int width) {
  return {memory.Reserve(rows * StrideFor(width)), StrideFor(width)};
}
inline Out Zeros(Scratch& memory, int64_t rows, int width) {
  return {memory.Zeros(rows * StrideFor(width)), StrideFor(width)};
}

}  // namespace ecppo
