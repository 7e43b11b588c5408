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

Entry* AppendNonZeros(const float* row, int32_t features, Entry* out) {
  for (int32_t first = 0; first < features; first += kTile) {
    uint64_t mask;
    BestTileOps().find_non_zeros({row + first, 0}, 1, std::min(kTile, features - first), &mask);
    for (; mask != 0; mask &= mask - 1) {
      const int32_t index = first + __builtin_ctzll(mask);
      *out++ = {index, row[index]};
    }
  }
  return out;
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
  const ptrdiff_t size = AppendNonZeros(row, features_, first) - first;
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
  slot_of_id_.assign(store.distinct_count(), -1);
  slot_of_row.resize(count);
  distinct.resize(count);
  int32_t slots = 0;
  for (int32_t i = 0; i < count; ++i) {
    if (rows[i] < 0 || rows[i] >= store.capacity()) return false;
    const int32_t id = store.id(rows[i]);
    if (slot_of_id_[id] < 0) {
      distinct[slots] = {store.begin(id), store.end(id), slots % kTile};
      slot_of_id_[id] = slots++;
    }
    slot_of_row[i] = slot_of_id_[id];
  }
  distinct.resize(slots);
  return true;
}

}  // namespace ecppo
