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

// 128 bits, which every x86-64 and ARM64 processor has.
using Vector = float __attribute__((vector_size(16)));
template <class Lanes>
constexpr int kLanesOf = sizeof(Lanes) / sizeof(float);

template <class Lanes>
ECPPO_INLINE Lanes Sqrt(Lanes x) {
  for (int lane = 0; lane < kLanesOf<Lanes>; ++lane) x[lane] = sqrtf(x[lane]);
  return x;
}

// exp(x) = 2ⁿ · exp(x - n·ln 2), the second factor by its Taylor series. libm has no portable
// vector form.
template <class Lanes>
ECPPO_INLINE Lanes Exp(Lanes x) {
  typedef uint32_t Bits __attribute__((vector_size(sizeof(Lanes))));
  // Beyond these the result is 0 or infinite anyway. A NaN passes through.
  x = x < -104.0f ? Lanes{} - 104.0f : x;
  x = x > 89.0f ? Lanes{} + 89.0f : x;
  // Adding 1.5·2²³ rounds to an integer, and leaves that integer in the low bits.
  constexpr float kRounder = 12582912.0f;
  const Lanes rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Lanes rest = x - n * 0.693359375f + n * 2.12194440e-4f;
  Lanes series = rest * (1.0f / 5040) + 1.0f / 720;
  for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * rest + term;
  }
  // 2ⁿ itself may not fit a float, so it is applied in two halves, each with a bias of 127.
  const Bits exponents = (Bits)rounded - (Bits)(Lanes{} + kRounder) + 2 * 127;
  const Bits half = exponents >> 1;
  return series * (Lanes)(half << 23) * (Lanes)((exponents - half) << 23);
}

#endif

}  // namespace ecppo::objective
