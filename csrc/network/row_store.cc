#include "network/row_store.h"

#include <algorithm>
#include <cstring>

namespace ecppo {
namespace {

constexpr int kBucketsPerRow = 3;

uint64_t Hash(const Entry* begin, const Entry* end) {
  uint64_t hash = 0;
  for (const Entry* entry = begin; entry != end; ++entry) {
    uint64_t word;
    std::memcpy(&word, entry, sizeof word);
    hash = (hash ^ (hash >> 29) ^ word) * 0x9E3779B97F4A7C15u;
  }
  return (hash ^ (hash >> 32)) * 0x9E3779B97F4A7C15u;
}

}  // namespace

RowStore::RowStore(int32_t* index, Entry* entries, int32_t capacity, int32_t features)
    : capacity_(capacity),
      features_(features),
      distinct_count_(index),
      ids_(index + 1),
      buckets_(ids_ + capacity),
      starts_(buckets_ + int64_t{kBucketsPerRow} * capacity),
      entries_(entries) {}

void RowStore::Clear() {
  std::fill(ids_, starts_ + 2, 0);
  *distinct_count_ = 1;
}

bool RowStore::Write(int32_t first, int32_t count, const float* rows, const bool* keep) {
  if (first < 0 || count > capacity_ - first) return false;
  if (count > capacity_ - (*distinct_count_ - 1)) return false;
  for (int32_t i = 0; i < count; ++i) {
    ids_[first + i] = keep && !keep[i] ? 0 : Intern(rows + int64_t{i} * features_);
  }
  return true;
}

int32_t RowStore::Intern(const float* row) {
  const int32_t next = *distinct_count_;
  Entry* first = entries_ + starts_[next];
  const ptrdiff_t size = BestVectorOps().list_non_zeros(row, features_, first) - first;
  if (size == 0) return 0;
  const uint64_t buckets = uint64_t{kBucketsPerRow} * capacity_;
  uint64_t bucket = (Hash(first, first + size) >> 32) * buckets >> 32;
  while (const int32_t id = buckets_[bucket]) {
    if (end(id) - begin(id) == size && std::memcmp(begin(id), first, size * sizeof(Entry)) == 0) {
      return id;
    }
    if (++bucket == buckets) bucket = 0;
  }
  buckets_[bucket] = next;
  starts_[next + 1] = starts_[next] + static_cast<int32_t>(size);
  ++*distinct_count_;
  return next;
}

bool Selection::Assign(const RowStore& store, const int32_t* rows, int32_t count) {
  const auto outside = [&](int32_t row) { return row < 0 || row >= store.capacity(); };
  if (std::any_of(rows, rows + count, outside)) return false;
  if (slot_of_id_.size() < static_cast<size_t>(store.distinct_count())) {
    slot_of_id_.resize(store.distinct_count(), -1);
  }
  slot_of_row.resize(count);
  distinct.resize(count);
  int32_t slots = 0;
  int64_t non_zeros = 0;
  for (int32_t i = 0; i < count; ++i) {
    const int32_t id = store.id(rows[i]);
    if (slot_of_id_[id] < 0) {
      distinct[slots] = {store.begin(id), store.end(id)};
      non_zeros += store.end(id) - store.begin(id);
      slot_of_id_[id] = slots++;
    }
    slot_of_row[i] = slot_of_id_[id];
  }
  for (int32_t i = 0; i < count; ++i) slot_of_id_[store.id(rows[i])] = -1;
  distinct.resize(slots);

  // A listed non-zero costs about one and a half times an entry of a matrix.
  const int64_t features = store.features();
  dense.assign(3 * non_zeros >= 2 * slots * features ? slots * features : 0, 0.0f);
  for (int32_t slot = 0; slot < slots && !dense.empty(); ++slot) {
    float* row = dense.data() + slot * features;
    for (const Entry* entry = distinct[slot].begin; entry != distinct[slot].end; ++entry) {
      row[entry->index] = entry->value;
    }
  }
  return true;
}

std::vector<float> Selection::Repeats() const {
  std::vector<float> repeats(distinct.size());
  for (const int32_t slot : slot_of_row) repeats[slot] += 1.0f;
  return repeats;
}

}  // namespace ecppo
