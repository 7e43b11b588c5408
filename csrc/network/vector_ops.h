// The arithmetic that is worth wide vectors: matrix products and Adam.
//
// vector_ops.cc is compiled once per instruction set, and BestVectorOps picks one at run time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ecppo {

// The lanes of the widest vector, and the floats in a cache line.
constexpr int kWidthMultiple = 16;

enum class Activation : int32_t { kRelu, kLeakyRelu, kTanh, kIdentity };
constexpr float kLeakySlope = 0.01f;

// One non-zero of a sparse vector.
struct Entry {
  int32_t index;
  float value;
};

struct SparseRow {
  const Entry* begin;
  const Entry* end;
};

// A row-major matrix. A stride of 0 repeats one row.
template <class T>
struct Matrix {
  T* data;
  ptrdiff_t stride;
};
using In = Matrix<const float>;
using Out = Matrix<float>;

// Factor (i, k) is data[i * row_stride + k * step], so a transpose costs nothing.
struct Factors {
  const float* data;
  ptrdiff_t row_stride;
  ptrdiff_t step;
};

// out [rows, width] = start + left [rows, inner] · right [inner, width], and then the activation.
// Given `activations`, the result is instead multiplied by the activation's slope where it gave
// those. A null `start` is zero.
struct Product {
  int rows, inner, width;
  In right, start;
  Out out;
  Activation activation = Activation::kIdentity;
  In activations = {};
  // Unless null, multiply_non_zeros visits only the k whose bit k % 64 is set in wanted[k / 64].
  const uint64_t* wanted = nullptr;
};

// p -= step_size · mean / (sqrt(variance_scale · variance) + eps), for the gradient times `scale`.
struct AdamStep {
  float scale, step_size, variance_scale, eps;
};
constexpr double kMeanDecay = 0.9, kVarianceDecay = 0.999;

// A `width` is a multiple of kWidthMultiple. A `size` is any number.
struct VectorOps {
  const char* name;
  void (*multiply)(Factors left, const Product& product);
  // Skips the zeros of `left`, which must be contiguous along an axis that is a width.
  void (*multiply_non_zeros)(Factors left, const Product& product);
  void (*multiply_sparse)(const SparseRow* left, const Product& product);
  // sums += transpose(left) · right, or the same for the squares of `left`.
  void (*add_outer_products)(const SparseRow* left, int rows, bool squared, In right, int width,
                             Out sums);
  // out[j][i] = bias[j] + left[i] · right[j], for outputs too few to fill a vector.
  void (*dot_products)(In left, int rows, In right, int outputs, int width, const float* bias,
                       Out out);
  // sums += rows[0] + ... + rows[count - 1]
  void (*add_rows)(In rows, int count, int width, float* sums);
  // The least and the greatest entry of each column.
  void (*column_ranges)(In rows, int count, int width, float* lowest, float* highest);
  // Writes the non-zeros of `size` values to `out`, and returns their end.
  Entry* (*list_non_zeros)(const float* values, int32_t size, Entry* out);
  // out[i] = rows[chosen[i]]
  void (*gather_rows)(In rows, const int32_t* chosen, int count, int width, Out out);
  // out[i] = weights[i] · rows[i]², elementwise. Null weights are ones.
  void (*square_rows)(In rows, int count, int width, const float* weights, Out out);
  // Adds `other`, unless null, to `gradient` and clears it. Returns the sum of the squares.
  float (*merge_gradients)(float* gradient, float* other, ptrdiff_t size);
  // Clears `gradient` for the next step.
  void (*adam)(AdamStep step, float* gradient, float* parameters, float* mean, float* variance,
               ptrdiff_t size);
};

extern const VectorOps kPortableOps;          // 128 bits: SSE2 or NEON.
extern const VectorOps kAvx2Ops, kAvx512Ops;  // Linked on x86-64 only.

// Those for BestInstructions().
const VectorOps& BestVectorOps();

}  // namespace ecppo
