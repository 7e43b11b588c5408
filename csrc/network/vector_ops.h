// The arithmetic that is worth wide vectors: matrix products, LayerNorm, a GRU's gates, Adam and
// the hash of random keys.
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

  // Always inlined: see vector.h on linkage.
  __attribute__((always_inline)) operator Matrix<const float>() const { return {data, stride}; }
  __attribute__((always_inline)) Matrix From(ptrdiff_t row, ptrdiff_t column = 0) const {
    return {data + row * stride + column, stride};
  }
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

// LayerNorm over the first `units` of a row, whose others are zero, and then the activation.
// It keeps a record of each row: activations, then the standardised values, then 1 / deviation.
struct Norm {
  const float *gains, *shifts;
  int units, width;
  Activation activation;
};
constexpr float kNormEpsilon = 1e-6f;

// A GRU keeps a record of each step, in five parts as wide as the memory. At first the three gates
// hold the inputs' drive. The backward pass replaces them and the echo by their cotangents.
enum GruPart { kKeep, kRead, kNew, kNewEcho, kEarlier, kGruParts };

// p -= step_size · mean / (sqrt(variance_scale · variance) + eps), for the gradient times `scale`.
struct AdamStep {
  float scale, step_size, variance_scale, eps;
};
constexpr double kMeanDecay = 0.9, kVarianceDecay = 0.999;

// Many steps of Adam without a gradient. For d = mean / (sqrt(variance) + eps), a parameter p moves
// by -move · d, and its target t becomes p + target_lag · (t - p) - target_move · d.
struct Coast {
  float mean_decay, variance_decay, move, eps, target_lag, target_move;
};

// Both halves of some keys, and of their counters, which become the hashes.
constexpr int kHashesAtOnce = 32;
struct Hashes {
  uint32_t key[2][kHashesAtOnce], words[2][kHashesAtOnce];
};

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
  // out = transpose(matrix), or += if it `adds`. The sizes are any numbers.
  void (*transpose)(In matrix, int rows, int columns, bool adds, Out out);
  // sums += rows[0] + ... + rows[count - 1]
  void (*add_rows)(In rows, int count, int width, float* sums);
  // The least and the greatest entry of each column.
  void (*column_ranges)(In rows, int count, int width, float* lowest, float* highest);
  // Writes the non-zeros of `size` values to `out`, and returns their end.
  Entry* (*list_non_zeros)(const float* values, int32_t size, Entry* out);
  // out[i] = rows[chosen[i]]
  void (*gather_rows)(In rows, const int32_t* chosen, int count, int width, Out out);
  // sums[to[i]] += rows[from[i]], in order. Null stands for 0, 1, 2 and so on.
  void (*scatter_rows)(In rows, const int32_t* from, const int32_t* to, int count, int width,
                       Out sums);
  // ReLU, in place.
  void (*rectify_rows)(int count, int width, Out rows);
  // Zeroes the signals of the ReLU units that are off.
  void (*mask_rows)(In activations, int count, int width, Out signals);
  // Turns rows of sums into their records.
  void (*normalise)(const Norm& norm, int count, Out records);
  // Turns signals at the norm's outputs into those at its inputs, and adds the gradients of gains
  // and shifts. Given `repeats`, it adds each row's squared gradients, times its entry.
  // Null sums are left out.
  void (*normalise_back)(const Norm& norm, int count, In records, const float* repeats, Out signals,
                         float* gain_sums, float* shift_sums);
  // One step from the drive and the earlier memory in `records`, and its three echoes.
  void (*gru_step)(int count, int size, In echoes, Out records, Out memories);
  // Takes the memories' cotangents as `given` + `carried`. Leaves the part of the earlier memory's
  // that passes by the gates in `carried`.
  void (*gru_step_back)(int count, int size, In given, Out records, Out carried);
  // out[i] = weights[i] · rows[i]², elementwise. Null weights are ones.
  void (*square_rows)(In rows, int count, int width, const float* weights, Out out);
  // Adds `other`, unless null, to `gradient` and clears it. Returns the sum of the squares.
  float (*merge_gradients)(float* gradient, float* other, ptrdiff_t size);
  // Clears `gradient` for the next step.
  void (*adam)(AdamStep step, float* gradient, float* parameters, float* mean, float* variance,
               ptrdiff_t size);
  // average += share · (values - average)
  void (*average_into)(float share, const float* values, float* average, ptrdiff_t size);
  void (*coast)(const Coast& steps, float* parameters, float* mean, float* variance, float* target,
                int width);
  void (*threefry)(Hashes& hashes);
};

extern const VectorOps kPortableOps;          // 128 bits: SSE2 or NEON.
extern const VectorOps kAvx2Ops, kAvx512Ops;  // Linked on x86-64 only.

// Those for BestInstructions().
const VectorOps& BestVectorOps();

// The size of a core's first data cache, or at most 0 if the system does not tell.
long FirstCacheBytes();

}  // namespace ecppo
