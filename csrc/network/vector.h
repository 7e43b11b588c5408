// A vector of ECPPO_LANES floats, for vector_ops.cc alone. All use of intrinsics is here.
//
// Everything has internal linkage and uses no library template: the linker would otherwise be free
// to give the portable path a copy that was compiled for wider instructions.
#pragma once

#include <cstdint>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#ifndef ECPPO_LANES
#define ECPPO_LANES 4
#endif
#define ECPPO_ALWAYS_INLINE inline __attribute__((always_inline))
#define ECPPO_UNROLL _Pragma("GCC unroll 24")

namespace ecppo {
namespace {

constexpr int kLanes = ECPPO_LANES;
#if ECPPO_LANES == 16 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

ECPPO_ALWAYS_INLINE Vec Load(const float* from) {
  return *reinterpret_cast<const UnalignedVec*>(from);
}
ECPPO_ALWAYS_INLINE void Store(float* to, Vec value) {
  *reinterpret_cast<UnalignedVec*>(to) = value;
}

// For a value with several uses, into each of which the compiler would otherwise fold a load.
ECPPO_ALWAYS_INLINE Vec LoadOnce(const float* from) {
  Vec value = Load(from);
#if ECPPO_LANES == 16 && defined(__AVX512F__)
  asm("" : "+v"(value));
#endif
  return value;
}

// The lanes of `a` and `b` in turn, from lane kFirst of each on.
template <int kFirst>
ECPPO_ALWAYS_INLINE Vec Interleave(Vec a, Vec b) {
#define ECPPO_TWO(i) a[kFirst + i], b[kFirst + i], a[kFirst + i + 1], b[kFirst + i + 1]
#if ECPPO_LANES == 16
  return Vec{ECPPO_TWO(0), ECPPO_TWO(2), ECPPO_TWO(4), ECPPO_TWO(6)};
#elif ECPPO_LANES == 8
  return Vec{ECPPO_TWO(0), ECPPO_TWO(2)};
#else
  return Vec{ECPPO_TWO(0)};
#endif
#undef ECPPO_TWO
}

// A NaN in `x` passes through.
ECPPO_ALWAYS_INLINE Vec Max(Vec floor, Vec x) {
#if ECPPO_LANES == 16 && defined(__AVX512F__)
  return _mm512_max_ps(floor, x);
#elif ECPPO_LANES == 8 && defined(__AVX2__)
  return _mm256_max_ps(floor, x);
#else
  return floor > x ? floor : x;
#endif
}

ECPPO_ALWAYS_INLINE Vec Min(Vec ceiling, Vec x) {
#if ECPPO_LANES == 8 && defined(__AVX2__)
  return _mm256_min_ps(ceiling, x);
#else
  return ceiling < x ? ceiling : x;
#endif
}

ECPPO_ALWAYS_INLINE float Sqrt(float x) { return __builtin_sqrtf(x); }
ECPPO_ALWAYS_INLINE Vec Sqrt(Vec x) {
#if ECPPO_LANES == 16 && defined(__AVX512F__)
  return _mm512_sqrt_ps(x);
#elif ECPPO_LANES == 8 && defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif ECPPO_LANES == 4 && defined(__SSE2__)
  return _mm_sqrt_ps(x);
#elif ECPPO_LANES == 4 && defined(__aarch64__)
  return vsqrtq_f32(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = Sqrt(x[lane]);
  return x;
#endif
}

ECPPO_ALWAYS_INLINE float SumLanes(Vec v) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad sum = {v[0], v[1], v[2], v[3]};
  ECPPO_UNROLL
  for (int i = 4; i < kLanes; i += 4) sum += Quad{v[i], v[i + 1], v[i + 2], v[i + 3]};
  sum += Quad{sum[2], sum[3], sum[2], sum[3]};
  return sum[0] + sum[1];
}

// Bit k says whether values[k] is not zero, for 16 values. True for NaN, which must spread.
ECPPO_ALWAYS_INLINE uint64_t NonZeroBits(const float* values) {
#if ECPPO_LANES == 16 && defined(__AVX512F__)
  return _mm512_cmp_ps_mask(Load(values), Vec{}, _CMP_NEQ_UQ);
#else
  uint64_t bits = 0;
  ECPPO_UNROLL
  for (int k = 0; k < 16; k += kLanes) {
    const auto non_zero = Load(values + k) != 0.0f;
#if ECPPO_LANES == 8 && defined(__AVX2__)
    bits |= _mm256_movemask_ps((__m256)non_zero) << k;
#elif ECPPO_LANES == 4 && defined(__SSE2__)
    bits |= _mm_movemask_ps((__m128)non_zero) << k;
#elif ECPPO_LANES == 4 && defined(__aarch64__)
    bits |= vaddvq_u32((uint32x4_t)non_zero & uint32x4_t{1, 2, 4, 8}) << k;
#else
    for (int lane = 0; lane < kLanes; ++lane) bits |= (non_zero[lane] & 1) << (k + lane);
#endif
  }
  return bits;
#endif
}

// tanh |x| = e / (e + 2) with e = exp(2|x|) - 1, which stays accurate near zero.
ECPPO_ALWAYS_INLINE Vec Tanh(Vec x) {
  constexpr float kSaturated = 20.0f;
  constexpr float kRounder = 12582912.0f;  // Adding 1.5 * 2^23 leaves an integer in the low bits.
  const Bits sign = (Bits)x & 0x80000000u;
  Vec y = 2.0f * (Vec)((Bits)x ^ sign);
  y = y > kSaturated ? Vec{} + kSaturated : y;
  const Vec rounded = y * 1.44269504f + kRounder;
  const Vec r = y - (rounded - kRounder) * 0.693147181f;
  const Vec power_of_two = (Vec)(((Bits)rounded + 127u) << 23);
  Vec series = r * (1.0f / 5040) + 1.0f / 720;
  series = (series * r + 1.0f / 120) * r + 1.0f / 24;
  series = ((series * r + 1.0f / 6) * r + 0.5f) * r + 1.0f;
  const Vec e = power_of_two * (series * r) + (power_of_two - 1.0f);
  return (Vec)((Bits)(e / (e + 2.0f)) | sign);
}

ECPPO_ALWAYS_INLINE Vec Sigmoid(Vec x) { return 0.5f * Tanh(0.5f * x) + 0.5f; }

}  // namespace
}  // namespace ecppo
