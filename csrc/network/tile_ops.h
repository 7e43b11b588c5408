// The vector arithmetic of the network kernel, on tiles of at most 64 rows.
//
// tile_ops.cc is compiled once per instruction set, and BestTileOps picks one at run time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ecppo {

constexpr int kTile = 64;  // One bit of a uint64_t mask per row or column.
constexpr int kWidthMultiple = 8;

enum class Activation : int32_t { kRelu, kLeakyRelu, kTanh };

// One non-zero of a sparse vector.
struct Entry {
  int32_t index;
  float value;
};

// A sparse vector, and the row of the output that its product goes to.
struct SparseRow {
  const Entry* begin;
  const Entry* end;
  int32_t target;
};

// A row-major matrix. A stride of 0 repeats one row.
template <class T>
struct Matrix {
  T* data;
  ptrdiff_t stride;
};
using In = Matrix<const float>;
using Out = Matrix<float>;

// Factor (i, k) is data[i * row_stride + k * step], so a transpose costs nothing. Only the k whose
// bit is set in masks[i] are visited, which is how the zeros that ReLU leaves are skipped.
struct MaskedRows {
  const float* data;
  ptrdiff_t row_stride;
  ptrdiff_t step;
  const uint64_t* masks;
};

// A `width` is a multiple of kWidthMultiple unless stated.
struct TileOps {
  const char* name;
  // out[t] = start[t] + row · dense, for each row and its target t.
  void (*sparse_product)(const SparseRow* rows, int count, In dense, int width, In start, Out out);
  // out[i] = start[i] + rows[i] · dense, for i < count.
  void (*masked_product)(MaskedRows rows, int count, In dense, int width, In start, Out out);
  // out[i][j] = bias[j] + left[i] · right[j], for outputs too narrow to fill a vector.
  void (*dot_products)(In left, int count, In right, int outputs, int width, const float* bias,
                       Out out);
  // Bit k of masks[i] says whether rows[i][k] is not zero. Takes any `width` up to kTile.
  void (*find_non_zeros)(In rows, int count, int width, uint64_t* masks);
  void (*activate)(Activation activation, float* values, ptrdiff_t size);
  // Multiplies `signals` by the activation's derivative, given its outputs.
  void (*apply_derivative)(Activation activation, const float* outputs, float* signals,
                           ptrdiff_t size);
  // sums += rows[0] + ... + rows[count - 1].
  void (*add_rows)(In rows, int count, int width, float* sums);
  // out[i] = weights[i] * rows[i]², elementwise. Null weights are ones.
  void (*square_rows)(const float* rows, int count, int width, const float* weights, float* out);
};

extern const TileOps kPortableTileOps;
extern const TileOps kAvx2TileOps;  // Linked on x86-64 only.

// The fastest set that this processor runs. ECPPO_PORTABLE_KERNELS=1 forces the portable one.
const TileOps& BestTileOps();

}  // namespace ecppo
