// Everything here has internal linkage and uses no library template: the linker would otherwise be
// free to give the portable path a copy that was compiled for AVX2.
#include "network/tile_ops.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace ecppo {
namespace {

#if defined(ECPPO_AVX2)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
// Two multiply-add units with a latency of four cycles need eight independent sums.
constexpr int kSums = 8;
constexpr float kLeakySlope = 0.01f;

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

Vec Load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
void Store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

template <class Condition>
Vec Select(Condition condition, Vec yes, Vec no) {
  return (Vec)(((Bits)condition & (Bits)yes) | (~(Bits)condition & (Bits)no));
}

// A stretch of one output row, held in registers.
template <int kVectors>
struct Sums {
  Vec parts[kVectors];

  void Read(const float* row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) parts[v] = Load(row + v * kLanes);
  }
  void Add(float factor, const float* row) {
    asm("" : "+r"(row));  // One address register: indexed operands cost extra micro-ops.
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) parts[v] += factor * Load(row + v * kLanes);
  }
  void Write(float* row) const {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) Store(row + v * kLanes, parts[v]);
  }
};

// Not inlined, so that each inner loop has the registers to itself.
template <int kVectors, class Body>
__attribute__((noinline)) void RunApart(const Body& body, int column) {
  const Body local = body;  // Stores through float* could otherwise alias its captures.
  local(Sums<kVectors>{}, column);
}

// Calls body(sums, first column) for the widest stretches that cover the columns up to `width`.
template <int kVectors = kSums, class Body>
void ForEachStretch(int width, Body body, int column = 0) {
  for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
    RunApart<kVectors>(body, column);
  }
  if constexpr (kVectors > 1) ForEachStretch<kVectors / 2>(width, body, column);
}

void SparseProduct(const SparseRow* rows, int count, In dense, int width, In start, Out out) {
  ForEachStretch(width, [=](auto sums, int column) {
    for (int i = 0; i < count; ++i) {
      const SparseRow row = rows[i];
      sums.Read(start.data + row.target * start.stride + column);
      for (const Entry* entry = row.begin; entry != row.end; ++entry) {
        sums.Add(entry->value, dense.data + entry->index * dense.stride + column);
      }
      sums.Write(out.data + row.target * out.stride + column);
    }
  });
}

void MaskedProduct(MaskedRows rows, int count, In dense, int width, In start, Out out) {
  ForEachStretch(width, [=](auto sums, int column) {
    const float* stretch = dense.data + column;
    for (int i = 0; i < count; ++i) {
      const float* factors = rows.data + i * rows.row_stride;
      sums.Read(start.data + i * start.stride + column);
      for (uint64_t mask = rows.masks[i]; mask != 0; mask &= mask - 1) {
        const ptrdiff_t k = __builtin_ctzll(mask);
        sums.Add(factors[k * rows.step], stretch + k * dense.stride);
      }
      sums.Write(out.data + i * out.stride + column);
    }
  });
}

float SumLanes(Vec v) {
#if defined(ECPPO_AVX2)
  const __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
  const __m128 quarter = half + _mm_movehl_ps(half, half);
  return quarter[0] + quarter[1];
#else
  return (v[0] + v[2]) + (v[1] + v[3]);
#endif
}

template <int kRows>
void DotRows(In left, const float* right, int width, float bias, Out out) {
  Vec sums[kRows] = {};
  for (int k = 0; k < width; k += kLanes) {
    const Vec factor = Load(right + k);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) sums[i] += factor * Load(left.data + i * left.stride + k);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) out.data[i * out.stride] = bias + SumLanes(sums[i]);
}

void DotProducts(In left, int count, In right, int outputs, int width, const float* bias, Out out) {
  for (int i = 0; i < count;) {
    const bool many = i + kSums <= count;
    for (int j = 0; j < outputs; ++j) {
      (many ? DotRows<kSums> : DotRows<1>)({left.data + i * left.stride, left.stride},
                                           right.data + j * right.stride, width, bias[j],
                                           {out.data + i * out.stride + j, out.stride});
    }
    i += many ? kSums : 1;
  }
}

uint64_t NonZeroLanes(Vec values) {
  const auto non_zero = values != 0.0f;  // True for NaN, which must spread.
#if defined(ECPPO_AVX2)
  return _mm256_movemask_ps((__m256)non_zero);
#elif defined(__SSE2__)
  return _mm_movemask_ps((__m128)non_zero);
#else
  return (non_zero[0] & 1) | (non_zero[1] & 2) | (non_zero[2] & 4) | (non_zero[3] & 8);
#endif
}

void FindNonZeros(In rows, int count, int width, uint64_t* masks) {
  for (int i = 0; i < count; ++i) {
    const float* row = rows.data + i * rows.stride;
    uint64_t mask = 0;
    if (width == kTile) {  // Constant shifts make the usual width twice as quick.
#pragma GCC unroll 16
      for (int k = 0; k < kTile; k += kLanes) mask |= NonZeroLanes(Load(row + k)) << k;
    } else {
      int k = 0;
      for (; k + kLanes <= width; k += kLanes) mask |= NonZeroLanes(Load(row + k)) << k;
      for (; k < width; ++k) mask |= uint64_t{row[k] != 0.0f} << k;
    }
    masks[i] = mask;
  }
}

// tanh |x| = e / (e + 2) with e = exp(2|x|) - 1, which stays accurate near zero.
Vec Tanh(Vec x) {
  constexpr float kSaturated = 20.0f;
  constexpr float kRounder = 12582912.0f;  // Adding 1.5 * 2^23 leaves an integer in the low bits.
  const Bits sign = (Bits)x & 0x80000000u;
  Vec y = 2.0f * (Vec)((Bits)x ^ sign);
  y = Select(y > kSaturated, Vec{} + kSaturated, y);
  const Vec rounded = y * 1.44269504f + kRounder;
  const Vec r = y - (rounded - kRounder) * 0.693147181f;
  const Vec power_of_two = (Vec)(((Bits)rounded + 127u) << 23);
  Vec series = Vec{} + 1.0f;
#pragma GCC unroll 8
  for (int term = 7; term > 1; --term) series = 1.0f + series * (r * (1.0f / term));
  const Vec e = power_of_two * (series * r) + (power_of_two - 1.0f);
  return (Vec)((Bits)(e / (e + 2.0f)) | sign);
}

template <class Function>
void Map(const float* inputs, float* values, ptrdiff_t size, Function function) {
#pragma GCC unroll 4
  for (ptrdiff_t i = 0; i < size; i += kLanes) {
    Store(values + i, function(Load(inputs + i), Load(values + i)));
  }
}

void Activate(Activation activation, float* values, ptrdiff_t size) {
  switch (activation) {
    case Activation::kRelu:
      return Map(values, values, size, [](Vec x, Vec) { return Select(x < 0.0f, Vec{}, x); });
    case Activation::kLeakyRelu:
      return Map(values, values, size,
                 [](Vec x, Vec) { return Select(x < 0.0f, kLeakySlope * x, x); });
    case Activation::kTanh:
      return Map(values, values, size, [](Vec x, Vec) { return Tanh(x); });
  }
}

void ApplyDerivative(Activation activation, const float* outputs, float* signals, ptrdiff_t size) {
  switch (activation) {
    case Activation::kRelu:
      return Map(outputs, signals, size, [](Vec y, Vec s) { return Select(y > 0.0f, s, Vec{}); });
    case Activation::kLeakyRelu:
      return Map(outputs, signals, size,
                 [](Vec y, Vec s) { return Select(y < 0.0f, kLeakySlope * s, s); });
    case Activation::kTanh:
      return Map(outputs, signals, size, [](Vec y, Vec s) { return s * (1.0f - y * y); });
  }
}

void AddRows(In rows, int count, int width, float* totals) {
  ForEachStretch(width, [=](auto sums, int column) {
    sums.Read(totals + column);
    for (int i = 0; i < count; ++i) sums.Add(1.0f, rows.data + i * rows.stride + column);
    sums.Write(totals + column);
  });
}

void SquareRows(const float* rows, int count, int width, const float* weights, float* out) {
  for (ptrdiff_t i = 0; i < count; ++i) {
    const float weight = weights ? weights[i] : 1.0f;
    Map(rows + i * width, out + i * width, width, [=](Vec x, Vec) { return weight * x * x; });
  }
}

}  // namespace

#if defined(ECPPO_AVX2)
const TileOps kAvx2TileOps = {"avx2",
#else
const TileOps kPortableTileOps = {"portable",
#endif
                              SparseProduct, MaskedProduct,   DotProducts, FindNonZeros,
                              Activate,      ApplyDerivative, AddRows,     SquareRows};

}  // namespace ecppo
