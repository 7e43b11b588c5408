// Small helpers for writing products.
#pragma once

#include "network/layer.h"

namespace ecppo {

inline void Transpose(In matrix, int rows, int columns, Out out) {
  BestVectorOps().transpose(matrix, rows, columns, false, out);
}
inline void AddTranspose(In matrix, int rows, int columns, Out sums) {
  BestVectorOps().transpose(matrix, rows, columns, true, sums);
}

// The transpose of some of a layer's weights: those of `count` inputs from `first` on.
inline In TransposeWeights(const Layer& layer, int first, int count, Scratch& memory) {
  const int stride = StrideFor(count);
  Transpose({layer.weights + int64_t{first} * layer.outputs, layer.outputs}, count, layer.outputs,
            {memory.Reserve(int64_t{stride} * layer.outputs), stride});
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
