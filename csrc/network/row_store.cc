#include "network/row_store.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "network/background.h"

namespace ecppo {
namespace {

constexpr int kBucketsPerRow = 3;
// The weights of so many features take 24 KB for 64 units. Starting a piece costs a few non-zeros.
constexpr int kPieceFeatures = 96, kNonZerosPerPiece = 12;

uint64_t Hash(const Entry* begin, const Entry* end) {
  uint64_t hash = 0;
  for (const Entry* entry = begin; entry != end; ++entry) {
    uint64_t word;
    std::memcpy(&word, entry, sizeof word);
    hash = (hash ^ (hash >> 29) ^ word) * 0x9E3779B97F4A7C15u;
  }
  return (hash ^ (hash >> 32)) * 0x9E3779B97F4A7C15u;
}

// Orders `slots` as the leaves of a k-d tree, which splits at the mean of the widest feature.
void SortByPlace(const float* matrix, int features, int32_t* slots, int32_t count, int32_t* spare) {
  constexpr int kLeafSize = 48, kSampled = 16;
  if (count <= kLeafSize) return;
  int widest = 0;
  float largest = 0.0f, middle = 0.0f;
  for (int k = 0; k < features; ++k) {
    float sum = 0.0f, squares = 0.0f;
    for (int i = 0; i < kSampled; ++i) {
      const float value = matrix[int64_t{slots[count / kSampled * i]} * features + k];
      sum += value, squares += value * value;
    }
    const float spread = kSampled * squares - sum * sum;
    if (spread > largest) widest = k, largest = spread, middle = sum / kSampled;
  }
  int32_t below = 0, above = 0;
  for (int32_t i = 0; i < count; ++i) {
    const int32_t slot = slots[i], is_below = matrix[int64_t{slot} * features + widest] < middle;
    slots[below] = spare[above] = slot;
    below += is_below, above += 1 - is_below;
  }
  std::copy_n(spare, above, slots + below);
  if (std::min(below, above) <= count / 64) return;  // This also bounds the depth.
  SortByPlace(matrix, features, slots, below, spare);
  SortByPlace(matrix, features, slots + below, above, spare);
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

bool RowStore::Read(const int32_t* rows, int32_t count, float* matrix) const {
  for (int32_t i = 0; i < count; ++i) {
    if (rows[i] < 0 || rows[i] >= capacity_) return false;
    float* row = matrix + int64_t{i} * features_;
    std::fill_n(row, features_, 0.0f);
    for (const Entry* entry = begin(id(rows[i])); entry != end(id(rows[i])); ++entry) {
      row[entry->index] = entry->value;
    }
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

bool Selection::Assign(const RowStore& store, const int32_t* rows, int32_t count,
                       const Background* background) {
  const auto outside = [&](int32_t row) { return row < 0 || row >= store.capacity(); };
  if (std::any_of(rows, rows + count, outside)) return false;
  if (slot_of_id_.size() < static_cast<size_t>(store.distinct_count())) {
    slot_of_id_.resize(store.distinct_count(), -1);
  }
  slot_of_row.resize(count);
  distinct.resize(count);
  common = background ? background->common() : SparseRow{};
  whole.resize(has_common() ? count : 0);
  ids_.resize(count);
  // Nothing may allocate, and so throw, until `slot_of_id_` is all -1 again.
  // Shuffled rows miss the cache. Short loops without branches let those misses overlap.
  int32_t *ids = ids_.data(), *slot_of_id = slot_of_id_.data(), *slots_out = slot_of_row.data();
  for (int32_t i = 0; i < count; ++i) slots_out[i] = store.id(rows[i]);
  int32_t slots = 0;
  for (int32_t i = 0; i < count; ++i) {
    const int32_t id = slots_out[i], known = slot_of_id[id], is_new = known < 0;
    slots_out[i] = slot_of_id[id] = known + (-is_new & (slots + 1));
    ids[slots] = id;
    slots += is_new;
  }
  int64_t non_zeros = 0;
  for (int32_t slot = 0; slot < slots; ++slot) {
    SparseRow row = {store.begin(ids[slot]), store.end(ids[slot])};
    if (has_common()) whole[slot] = row, row = background->Difference(ids[slot]);
    __builtin_prefetch(row.begin);
    non_zeros += row.end - row.begin;
    distinct[slot] = row;
    slot_of_id[ids[slot]] = -1;
  }
  distinct.resize(slots);
  first_stored = 0, stored = store.features();
  computed.clear();
  Arrange(non_zeros);
  const bool sorts = !dense.empty() && stored <= kFewFeatures && slots >= 256;
  if (sorts) BringNearRowsTogether(stored);
  in_order = slots == count && !sorts;
  return true;
}

void Selection::AssignEach(std::vector<SparseRow> rows, int first, int count) {
  distinct = std::move(rows);
  slot_of_row.resize(distinct.size());
  std::iota(slot_of_row.begin(), slot_of_row.end(), 0);
  in_order = true, first_stored = first, stored = count, common = {};
  computed.clear();
  int64_t non_zeros = 0;
  for (const SparseRow& row : distinct) non_zeros += row.end - row.begin;
  Arrange(non_zeros);
}

void Selection::Arrange(int64_t non_zeros) {
  const int64_t slots = distinct.size();
  dense.assign(IsMostlyFull(non_zeros, slots * stored) ? slots * stored : 0, 0.0f);
  for (int64_t slot = 0; slot < slots && !dense.empty(); ++slot) {
    float* row = dense.data() + slot * stored;
    for (auto [entry, end] = distinct[slot]; entry != end; ++entry) {
      row[entry->index] = entry->value;
    }
  }
  const int pieces = (stored + kPieceFeatures - 1) / kPieceFeatures;
  const bool pays = dense.empty() && !has_common() && pieces > 1 &&
                    non_zeros >= kNonZerosPerPiece * pieces * slots;
  CutIntoPieces(pays ? pieces : 0);
}

void Selection::CutIntoPieces(int count) {
  const size_t slots = distinct.size();
  pieces_.resize(count * slots);
  for (size_t slot = 0; slot < slots && count > 0; ++slot) {
    auto [begin, end] = distinct[slot];
    for (int piece = 0; piece < count; ++piece) {
      const Entry* cut = begin;
      while (cut != end && cut->index < (piece + 1) * kPieceFeatures) ++cut;
      pieces_[piece * slots + slot] = {begin, cut};
      begin = cut;
    }
  }
}

void Selection::BringNearRowsTogether(int features) {
  const int32_t slots = distinct.size();
  spare_.resize(slots);
  std::iota(ids_.begin(), ids_.begin() + slots, 0);
  SortByPlace(dense.data(), features, ids_.data(), slots, spare_.data());
  unsorted_.swap(dense);
  dense.resize(unsorted_.size());
  for (int64_t k = 0; k < features; ++k) {
    for (int64_t slot = 0; slot < slots; ++slot) {
      dense[slot * features + k] = unsorted_[int64_t{ids_[slot]} * features + k];
    }
  }
  for (int32_t slot = 0; slot < slots; ++slot) spare_[ids_[slot]] = slot;
  for (int32_t& slot : slot_of_row) slot = spare_[slot];
}

std::vector<float> Selection::Repeats() const {
  std::vector<float> repeats(distinct.size());
  for (const int32_t slot : slot_of_row) repeats[slot] += 1.0f;
  return repeats;
}

}  // namespace ecppo
