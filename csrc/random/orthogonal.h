#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace ecppo {

// Writes gain · Q, where noise = Q·R and R has a positive diagonal. For a matrix wider than tall,
// it does so to the transpose. In double precision, Gram-Schmidt is exact to float32 for normal
// noise.
inline void Orthogonalise(const float* noise, int64_t rows, int64_t columns, float gain,
                          float* out) {
  const int64_t count = std::min(rows, columns), length = std::max(rows, columns);
  const auto at = [&](int64_t v, int64_t i) {
    return rows < columns ? v * columns + i : i * columns + v;
  };
  std::vector<double> basis(count * length);
  for (int64_t v = 0; v < count; ++v) {
    double* own = &basis[v * length];
    for (int64_t i = 0; i < length; ++i) own[i] = noise[at(v, i)];
    for (const double* earlier = basis.data(); earlier != own; earlier += length) {
      const double share = std::transform_reduce(own, own + length, earlier, 0.0);
      for (int64_t i = 0; i < length; ++i) own[i] -= share * earlier[i];
    }
    const double norm = std::sqrt(std::transform_reduce(own, own + length, own, 0.0));
    for (int64_t i = 0; i < length; ++i) out[at(v, i)] = gain * (own[i] /= norm);
  }
}

}  // namespace ecppo
