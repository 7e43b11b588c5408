// Compiled once per instruction set, with ECPPO_LANES, and ECPPO_OPS and ECPPO_OPS_NAME to name the
// table. See vector.h on linkage.
#include "network/vector_ops.h"

#include "network/gates.h"
#include "network/norm.h"
#include "network/products.h"
#include "network/sparse_products.h"
#include "network/vector.h"

#ifndef ECPPO_OPS
#define ECPPO_OPS kPortableOps
#if defined(__aarch64__)
#define ECPPO_OPS_NAME "neon"
#else
#define ECPPO_OPS_NAME "portable"
#endif
#endif

namespace ecppo {
namespace {

// Interleaving the two halves of a square, once per bit of its side, transposes it.
void TransposeSquare(In square, bool adds, Out out) {
  Vec rows[kLanes];
  ECPPO_UNROLL
  for (int i = 0; i < kLanes; ++i) rows[i] = Load(square.From(i).data);
  ECPPO_UNROLL
  for (int bit = 0; bit < __builtin_ctz(kLanes); ++bit) {
    Vec mixed[kLanes];
    ECPPO_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = Interleave<0>(rows[i], rows[i + kLanes / 2]);
      mixed[2 * i + 1] = Interleave<kLanes / 2>(rows[i], rows[i + kLanes / 2]);
    }
    ECPPO_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
  ECPPO_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    Store(out.From(i).data, adds ? rows[i] + Load(out.From(i).data) : rows[i]);
  }
}

void Transpose(In matrix, int rows, int columns, bool adds, Out out) {
  const int whole_rows = rows / kLanes * kLanes, whole_columns = columns / kLanes * kLanes;
  for (int i = 0; i < whole_rows; i += kLanes) {
    for (int j = 0; j < whole_columns; j += kLanes) {
      TransposeSquare(matrix.From(i, j), adds, out.From(j, i));
    }
  }
  for (int j = 0; j < columns; ++j) {
    for (int i = j < whole_columns ? whole_rows : 0; i < rows; ++i) {
      float& to = *out.From(j, i).data;
      to = *matrix.From(i, j).data + (adds ? to : 0.0f);
    }
  }
}

void AddRows(In rows, int count, int width, float* totals) {
  ForEachStretch<VectorsFor(1)>(width, [=](auto vectors, int column) {
    constexpr int kVectors = decltype(vectors)::value;
    Sums<1, kVectors> sums({totals, 0}, 0, column);
    for (int i = 0; i < count; ++i) {
      sums.Map(rows, i, column, [](Vec sum, const float* from) { return sum + Load(from); });
    }
    ECPPO_UNROLL
    for (int v = 0; v < kVectors; ++v) Store(totals + column + v * kLanes, sums.parts[0][v]);
  });
}

void ColumnRanges(In rows, int count, int width, float* lowest, float* highest) {
  ForEachStretch<VectorsFor(2)>(width, [=](auto vectors, int column) {
    constexpr int kVectors = decltype(vectors)::value;
    Sums<1, kVectors> low(rows, 0, column), high = low;
    for (int i = 1; i < count; ++i) {
      low.Map(rows, i, column, [](Vec y, const float* x) { return Min(y, Load(x)); });
      high.Map(rows, i, column, [](Vec y, const float* x) { return Max(y, Load(x)); });
    }
    ECPPO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Store(lowest + column + v * kLanes, low.parts[0][v]);
      Store(highest + column + v * kLanes, high.parts[0][v]);
    }
  });
}

Entry* ListNonZeros(const float* values, int32_t size, Entry* out) {
  int32_t first = 0;
  while (first + kWidthMultiple <= size) {
    const int count = Min(kPanel, (size - first) / kWidthMultiple * kWidthMultiple);
    uint64_t mask;
    FindInRows(values + first, 0, 1, count, &mask);
    for (; mask != 0; mask &= mask - 1) {
      const int32_t index = first + __builtin_ctzll(mask);
      *out++ = {index, values[index]};
    }
    first += count;
  }
  for (; first < size; ++first) {
    if (values[first] != 0.0f) *out++ = {first, values[first]};
  }
  return out;
}

void GatherRows(In rows, const int32_t* chosen, int count, int width, Out out) {
  for (int i = 0; i < count; ++i) {
    CopyRow(rows.data + chosen[i] * rows.stride, width, out.data + i * out.stride);
  }
}

void ScatterRows(In rows, const int32_t* from, const int32_t* to, int count, int width, Out sums) {
  ForEachStretch<VectorsFor(1)>(width, [=](auto vectors, int column) {
    for (int i = 0; i < count; ++i) {
      const float* row = rows.From(from ? from[i] : i, column).data;
      float* sum = sums.From(to ? to[i] : i, column).data;
      ECPPO_UNROLL
      for (int v = 0; v < decltype(vectors)::value; ++v) {
        Store(sum + v * kLanes, Load(sum + v * kLanes) + Load(row + v * kLanes));
      }
    }
  });
}

void RectifyRows(int count, int width, Out rows) {
  for (int i = 0; i < count; ++i) {
    for (int k = 0; k < width; k += kLanes) {
      Store(rows.From(i, k).data, Max(Vec{}, Load(rows.From(i, k).data)));
    }
  }
}

void MaskRows(In activations, int count, int width, Out signals) {
  for (int i = 0; i < count; ++i) {
    for (int k = 0; k < width; k += kLanes) {
      float* signal = signals.From(i, k).data;
      Store(signal, Load(activations.From(i, k).data) > 0.0f ? Load(signal) : Vec{});
    }
  }
}

void SquareRows(In rows, int count, int width, const float* weights, Out out) {
  ForEachStretch<VectorsFor(1)>(width, [=](auto vectors, int column) {
    for (int i = 0; i < count; ++i) {
      const float weight = weights ? weights[i] : 1.0f;
      ECPPO_UNROLL
      for (int v = 0; v < decltype(vectors)::value; ++v) {
        const Vec x = Load(rows.data + i * rows.stride + column + v * kLanes);
        Store(out.data + i * out.stride + column + v * kLanes, weight * x * x);
      }
    }
  });
}

float MergeGradients(float* gradient, float* other, ptrdiff_t size) {
  constexpr int kChains = 4;
  if (other) {
    for (ptrdiff_t i = 0; i < size; ++i) gradient[i] += other[i], other[i] = 0.0f;
  }
  Vec squares[kChains] = {};
  ptrdiff_t i = 0;
  while (i + kChains * kLanes <= size) {
    ECPPO_UNROLL
    for (int v = 0; v < kChains; ++v, i += kLanes) {
      squares[v] += Load(gradient + i) * Load(gradient + i);
    }
  }
  float total = SumLanes((squares[0] + squares[1]) + (squares[2] + squares[3]));
  for (; i < size; ++i) total += gradient[i] * gradient[i];
  return total;
}

template <class Real>
ECPPO_ALWAYS_INLINE Real AdamMove(AdamStep step, Real gradient, Real& mean, Real& variance) {
  gradient *= step.scale;
  mean = float{1 - kMeanDecay} * gradient + float{kMeanDecay} * mean;
  variance = float{1 - kVarianceDecay} * (gradient * gradient) + float{kVarianceDecay} * variance;
  return step.step_size * mean / (Sqrt(step.variance_scale * variance) + step.eps);
}

void Adam(AdamStep step, float* gradient, float* parameters, float* mean, float* variance,
          ptrdiff_t size) {
  ptrdiff_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    Vec first = Load(mean + i), second = Load(variance + i);
    const Vec moved = Load(parameters + i) - AdamMove(step, Load(gradient + i), first, second);
    Store(parameters + i, moved);
    Store(mean + i, first);
    Store(variance + i, second);
    Store(gradient + i, Vec{});
  }
  for (; i < size; ++i) {
    parameters[i] -= AdamMove(step, gradient[i], mean[i], variance[i]);
    gradient[i] = 0.0f;
  }
}

void AverageInto(float share, const float* values, float* average, ptrdiff_t size) {
  ptrdiff_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    Store(average + i, Load(average + i) + share * (Load(values + i) - Load(average + i)));
  }
  for (; i < size; ++i) average[i] += share * (values[i] - average[i]);
}

void CoastAlong(const Coast& steps, float* parameters, float* mean, float* variance, float* target,
                int width) {
  const Coast c = steps;
  for (int k = 0; k < width; k += kLanes) {
    const Vec first = Load(mean + k), second = Load(variance + k), own = Load(parameters + k);
    const Vec direction = first / (Sqrt(second) + c.eps);
    Store(target + k, own + c.target_lag * (Load(target + k) - own) - c.target_move * direction);
    Store(parameters + k, own - c.move * direction);
    Store(mean + k, c.mean_decay * first);
    Store(variance + k, c.variance_decay * second);
  }
}

void ThreefryRounds(Hashes& hashes) {
  constexpr int kVectors = kHashesAtOnce / kLanes;
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  Bits schedule[3][kVectors], x[kVectors], y[kVectors];
  __builtin_memcpy(schedule, hashes.key, sizeof hashes.key);
  __builtin_memcpy(x, hashes.words[0], sizeof x);
  __builtin_memcpy(y, hashes.words[1], sizeof y);
  for (int v = 0; v < kVectors; ++v) schedule[2][v] = schedule[0][v] ^ schedule[1][v] ^ 0x1BD11BDAu;
  ECPPO_UNROLL
  for (uint32_t round = 0; round <= 20; ++round) {
    const uint32_t injection = round / 4, by = kRotations[round % 8];
    ECPPO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if (round % 4 == 0) {
        x[v] += schedule[injection % 3][v];
        y[v] += schedule[(injection + 1) % 3][v] + injection;
      }
      if (round == 20) continue;
      x[v] += y[v];
      y[v] = (y[v] << by | y[v] >> (32 - by)) ^ x[v];
    }
  }
  __builtin_memcpy(hashes.words[0], x, sizeof x);
  __builtin_memcpy(hashes.words[1], y, sizeof y);
}

}  // namespace

const VectorOps ECPPO_OPS = {ECPPO_OPS_NAME,
                             MultiplyByPanels<MultiplyPanel>,
                             MultiplyNonZeros,
                             MultiplySparse,
                             AddOuterProducts,
                             DotProducts,
                             Transpose,
                             AddRows,
                             ColumnRanges,
                             ListNonZeros,
                             GatherRows,
                             ScatterRows,
                             RectifyRows,
                             MaskRows,
                             Normalise,
                             NormaliseBack,
                             GruStep,
                             GruStepBack,
                             SquareRows,
                             MergeGradients,
                             Adam,
                             AverageInto,
                             CoastAlong,
                             ThreefryRounds};

}  // namespace ecppo
