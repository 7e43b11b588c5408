// What the checks of network_driver.cc share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <random>

#include "network/layer.h"
#include "network/row_store.h"

using namespace ecppo;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;

#define CHECK(condition) \
  if (!(condition)) std::fprintf(stderr, "case %u: %s\n", seed, #condition), std::exit(1)

// A random store, and the memory of everything else that a case draws.
struct Case {
  explicit Case(unsigned seed) : random(seed), activation(static_cast<Activation>(seed % 3)) {
    widths = {UpTo(seed % 2 ? 6 : 250)};
    for (int depth = UpTo(4) - 1; depth > 0; --depth) {
      // LayerNorm has code of its own for 64 and 128 units.
      widths.push_back(UpTo(3) == 1 ? 64 * UpTo(2) : 4 + UpTo(140));
    }
    normalised = seed % 8 > 4;
    const int features = widths[0];
    capacity = UpTo(500) + (seed % 4 == 3 ? 2000 : 0);  // Enough distinct rows to be sorted.
    index.resize(RowStore::kIndexWordsPerRow * capacity + RowStore::kIndexHeaderWords);
    entries.resize(capacity * features);
    float* drawn = Draw(capacity * features, 1, seed % 4 ? 90 : UpTo(10) - 1);
    has_background = seed % 8 == 0 && features > kFewFeatures;
    const float* background = Draw(features, 1, has_background ? 30 : 0);
    for (int at = 0; at < capacity * features && has_background; ++at) {
      const bool shows = at < features || UpTo(10) > 1;
      if (shows && background[at % features] != 0) drawn[at] = background[at % features];
    }
    inputs = drawn;
    Store().Clear();
    CHECK(Store().Write(0, capacity, inputs, nullptr));
    CHECK(!Store().Write(capacity, 1, inputs, nullptr));
    const int32_t last = capacity - 1;
    Floats row(features, 1.0f);
    CHECK(Store().Read(&last, 1, row.data()) && !Store().Read(&capacity, 1, nullptr));
    CHECK(std::equal(row.begin(), row.end(), inputs + last * features));
  }

  RowStore Store() { return {index.data(), entries.data(), capacity, widths[0]}; }
  int UpTo(int most) { return 1 + random() % most; }
  // Exact in float32, so that every platform draws the same.
  float* Draw(size_t size, float scale, unsigned percent = 100) {
    for (float& value : arrays.emplace_back(size)) {
      const int drawn = static_cast<int>(random() % 65536) - 32768;
      if (random() % 100 < percent) value = drawn * (scale / 32768);
    }
    return arrays.back().data();
  }
  std::vector<int32_t> DrawRows(int count) {
    std::vector<int32_t> rows(count);
    for (int32_t& row : rows) row = UpTo(capacity) - 1;
    return rows;
  }
  Mlp DrawMlp(int members, int outputs, float scale, float bias_scale = 1) {
    Mlp mlp{{}, members, activation};
    for (size_t l = 0; l < widths.size(); ++l) {
      const bool is_last = l + 1 == widths.size();
      const int m = l ? InLines(widths[l]) : widths[l], units = is_last ? outputs : widths[l + 1];
      const int n = is_last && l ? units : InLines(units);
      const auto padded = [&](int rows, int real_rows, float scale) {
        float* values = Draw(members * rows * n, scale);
        for (int at = 0; at < members * rows * n; ++at) {
          if (at % n >= units || at / n % rows >= real_rows) values[at] = 0;
        }
        return values;
      };
      const auto of_norm = [&] { return normalised && !is_last ? padded(1, 1, scale) : nullptr; };
      mlp.layers.push_back({padded(m, widths[l], scale * (m > 16 ? 0.25f : 1)),
                            padded(1, 1, scale * bias_scale), m, n, units, of_norm(), of_norm()});
    }
    return mlp;
  }

  std::mt19937 random;
  Activation activation;
  bool normalised, has_background;
  std::vector<int> widths;
  int capacity;
  const float* inputs;
  std::vector<int32_t> index;
  std::vector<Entry> entries;
  std::deque<Floats> arrays;
  std::deque<std::vector<uint8_t>> bytes;
};

inline bool Close(const float* got, const double* wanted, int64_t size, double floor = 1e-3) {
  double largest = floor;
  for (int64_t i = 0; i < size; ++i) largest = std::max(largest, std::abs(wanted[i]));
  const auto close = [&](float a, double b) { return std::abs(a - b) <= 5e-5 * largest; };
  return std::equal(got, got + size, wanted, close);
}
