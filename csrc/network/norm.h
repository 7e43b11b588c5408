// LayerNorm over a vector width, for vector_ops.cc alone. See vector.h on linkage.
#pragma once

#include "network/products.h"

namespace ecppo {
namespace {

// A row's sums are chains of dependent operations. Short loops over a few rows let them overlap.
constexpr int kNormRows = 16;

// A row of a common width, known to the compiler, without padding.
template <int kWidth>
struct WholeRow {
  static constexpr int width = kWidth;
  ECPPO_ALWAYS_INLINE Vec Real(Vec values, int) const { return values; }
};

struct PaddedRow {
  int width, units;
  // Zero in the lanes, from column k on, that are padding.
  ECPPO_ALWAYS_INLINE Vec Real(Vec values, int k) const {
    static constexpr float kCount[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return Load(kCount) < static_cast<float>(units - k) ? values : Vec{};
  }
};

template <class Body>
ECPPO_ALWAYS_INLINE void WithRowOf(const Norm& norm, const Body& body) {
  if (norm.units == 64) return body(WholeRow<64>{});
  if (norm.units == 128) return body(WholeRow<128>{});
  body(PaddedRow{norm.width, norm.units});
}

// The total of term(k) over a row's vectors.
template <class Row, class Term>
ECPPO_ALWAYS_INLINE float Total(Row row, Term term) {
  Vec sum = {};
  for (int k = 0; k < row.width; k += kLanes) sum += term(k);
  return SumLanes(sum);
}

template <class Row, class Activate>
void NormaliseRows(const Norm& norm, Row row, Activate activate, int count, Out records) {
  const float *gains = norm.gains, *shifts = norm.shifts, share = 1.0f / norm.units;
  for (int first = 0; first < count; first += kNormRows) {
    const int rows = Min(kNormRows, count - first);
    float means[kNormRows], scales[kNormRows] = {};
    for (int i = 0; i < rows; ++i) {
      const float* sums = records.From(first + i).data;
      means[i] = share * Total(row, [&](int k) { return Load(sums + k); });
    }
    for (int i = 0; i < rows; ++i) {
      const float* sums = records.From(first + i).data;
      scales[i] = Total(row, [&](int k) {
        const Vec centred = row.Real(Load(sums + k) - means[i], k);
        return centred * centred;
      });
    }
    for (int i = 0; i < kNormRows; i += kLanes) {
      Store(scales + i, 1.0f / Sqrt(share * Load(scales + i) + kNormEpsilon));
    }
    for (int i = 0; i < rows; ++i) {
      float* record = records.From(first + i).data;
      const float mean = means[i], scale = record[2 * row.width] = scales[i];
      for (int k = 0; k < row.width; k += kLanes) {
        const Vec standard = row.Real((Load(record + k) - mean) * scale, k);
        Store(record + row.width + k, standard);
        Store(record + k, activate(standard * Load(gains + k) + Load(shifts + k)));
      }
    }
  }
}

void Normalise(const Norm& norm, int count, Out records) {
  WithRowOf(norm, [&](auto row) {
    const auto with = [&](auto activate) { NormaliseRows(norm, row, activate, count, records); };
    if (norm.activation == Activation::kTanh) return with([](Vec x) { return Tanh(x); });
    if (norm.activation == Activation::kRelu) return with([](Vec x) { return Max(Vec{}, x); });
    with([](Vec x) { return Max(kLeakySlope * x, x); });
  });
}

void AddNormGradients(int count, int width, In standard, const float* repeats, In signals,
                      float* gain_sums, float* shift_sums) {
  ForEachStretch<VectorsFor(2)>(width, [=](auto vectors, int column) {
    constexpr int kVectors = decltype(vectors)::value;
    Sums<1, kVectors> gains({gain_sums, 0}, 0, column), shifts({shift_sums, 0}, 0, column);
    const auto add = [&](auto term) __attribute__((always_inline)) {
      for (int i = 0; i < count; ++i) {
        ECPPO_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Vec signal = Load(signals.From(i, column + v * kLanes).data);
          shifts.parts[0][v] += term(signal, i);
          gains.parts[0][v] += term(signal * Load(standard.From(i, column + v * kLanes).data), i);
        }
      }
    };
    repeats ? add([=](Vec x, int i) { return repeats[i] * x * x; })
            : add([](Vec x, int) { return x; });
    ECPPO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Store(gain_sums + column + v * kLanes, gains.parts[0][v]);
      Store(shift_sums + column + v * kLanes, shifts.parts[0][v]);
    }
  });
}

template <class Row>
void PassSignalsBack(const Norm& norm, Row row, int count, In standard, Out signals) {
  const float *gains = norm.gains, share = 1.0f / norm.units;
  float means[kNormRows], slopes[kNormRows];
  for (int i = 0; i < count; ++i) {
    Vec mean = {}, slope = {};
    for (int k = 0; k < row.width; k += kLanes) {
      const Vec scaled = Load(signals.From(i, k).data) * Load(gains + k);
      mean += scaled, slope += scaled * Load(standard.From(i, k).data);
    }
    means[i] = share * SumLanes(mean), slopes[i] = share * SumLanes(slope);
  }
  for (int i = 0; i < count; ++i) {
    const float* values = standard.From(i).data;
    const float mean = means[i], slope = slopes[i], scale = values[row.width];
    float* signal = signals.From(i).data;
    for (int k = 0; k < row.width; k += kLanes) {
      const Vec centred = Load(signal + k) * Load(gains + k) - mean - slope * Load(values + k);
      Store(signal + k, row.Real(scale * centred, k));
    }
  }
}

void NormaliseBack(const Norm& norm, int count, In records, const float* repeats, Out signals,
                   float* gain_sums, float* shift_sums) {
  for (int first = 0; first < count; first += kNormRows) {
    const int rows = Min(kNormRows, count - first);
    const In standard = records.From(first, norm.width);
    if (gain_sums) {
      AddNormGradients(rows, norm.width, standard, repeats ? repeats + first : nullptr,
                       signals.From(first), gain_sums, shift_sums);
    }
    WithRowOf(norm,
              [&](auto row) { PassSignalsBack(norm, row, rows, standard, signals.From(first)); });
  }
}

}  // namespace
}  // namespace ecppo
