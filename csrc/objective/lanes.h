// The two number types that the objective is written over: one float, and on a CPU a vector of
// them.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>

#if defined(__CUDACC__)
#define ECPPO_INLINE __device__ __forceinline__
#else
#define ECPPO_INLINE inline __attribute__((always_inline))
#endif

namespace ecppo::objective {

// A position in an array, from which one `Real` is read or written.
template <class Real>
struct At {
  int64_t index;

  ECPPO_INLINE Real Load(const float* array) const {
    if constexpr (sizeof(Real) == sizeof(float)) {
      return array[index];
    } else {
      Real value;
      memcpy(&value, array + index, sizeof value);  // The address need not be aligned.
      return value;
    }
  }

  ECPPO_INLINE void Store(float* array, Real value) const {
    if constexpr (sizeof(Real) == sizeof(float)) {
      array[index] = value;
    } else {
      memcpy(array + index, &value, sizeof value);
    }
  }
};

ECPPO_INLINE float Sqrt(float x) { return sqrtf(x); }
ECPPO_INLINE float Exp(float x) { return expf(x); }

#if !defined(__CUDACC__)

// 128 bits, which every x86-64 and ARM64 processor has, so there is nothing to choose at run time.
using Vector = float __attribute__((vector_size(16)));
constexpr int kLanes = sizeof(Vector) / sizeof(float);

ECPPO_INLINE Vector Sqrt(Vector x) {
  return Vector{sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

// exp(x) = 2ⁿ · exp(x - n·ln 2), the second factor by its Taylor series. libm has no portable
// vector form.
ECPPO_INLINE Vector Exp(Vector x) {
  using Bits = uint32_t __attribute__((vector_size(sizeof(Vector))));
  // Beyond these the result is 0 or infinite anyway. A NaN passes through.
  x = x < -104.0f ? Vector{} - 104.0f : x;
  x = x > 89.0f ? Vector{} + 89.0f : x;
  // Adding 1.5·2²³ rounds to an integer, and leaves that integer in the low bits.
  constexpr float kRounder = 12582912.0f;
  const Vector rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Vector rest = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vector series = rest * (1.0f / 5040) + 1.0f / 720;
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * rest + term;
  }
  // 2ⁿ itself may not fit a float, so it is applied in two halves, each with a bias of 127.
  const Bits exponents = (Bits)rounded - (Bits)(Vector{} + kRounder) + 2 * 127;
  const Bits half = exponents >> 1;
  return series * (Vector)(half << 23) * (Vector)((exponents - half) << 23);
}

#endif

}  // namespace ecppo::objective
