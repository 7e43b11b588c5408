#include "network/background.h"

#include <cmath>

namespace ecppo {

void Background::Find(const RowStore& store) {
  common_.clear();
  const int64_t rows = store.distinct_count(), terms = store.end(rows - 1) - store.begin(0);
  if (store.features() <= kFewFeatures || IsMostlyFull(terms, rows * store.features())) return;
  const int64_t saved = FindCommon(store);
  if (4 * saved <= terms) return common_.clear();

  differences_.resize(terms - saved + 1);  // Each entry is written before it may be dropped.
  starts_.assign(1, 0);
  std::vector<float> row(store.features());
  std::vector<char> is_common(store.features());
  for (const Entry& entry : common_) is_common[entry.index] = true;
  int64_t size = 0;
  for (int32_t id = 0; id < rows; ++id) {
    for (const Entry* entry = store.begin(id); entry != store.end(id); ++entry) {
      row[entry->index] = entry->value;
      differences_[size] = *entry, size += !is_common[entry->index];
    }
    for (const auto [index, value] : common_) {
      differences_[size] = {index, row[index] - value}, size += row[index] != value;
      row[index] = 0.0f;
    }
    starts_.push_back(size);
  }
}

// A feature's only candidate is its first non-zero, which is all that a grid of flags needs.
int64_t Background::FindCommon(const RowStore& store) {
  struct Tally {
    float value;
    int32_t equal, non_zero;
  };
  std::vector<Tally> tallies(store.features());
  const int32_t rows = store.distinct_count();
  for (const Entry *entry = store.begin(0), *end = store.end(rows - 1); entry != end; ++entry) {
    Tally& tally = tallies[entry->index];
    if (tally.non_zero++ == 0) tally.value = entry->value;
    tally.equal += tally.value == entry->value;
  }
  int64_t saved = 0;
  for (int32_t index = 0; index < store.features(); ++index) {
    const auto [value, equal, non_zero] = tallies[index];
    // A rare value could be an outlier, whose differences would lose the other rows' digits.
    if (2 * int64_t{equal} <= rows || !std::isfinite(value)) continue;
    common_.push_back({index, value});
    saved += non_zero - (rows - equal);
  }
  return saved;
}

}  // namespace ecppo
