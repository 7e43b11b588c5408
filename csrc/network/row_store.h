// Observations, kept as their non-zeros, with equal rows stored once.
#pragma once

#include <cstdint>
#include <vector>

#include "network/vector_ops.h"

namespace ecppo {

// A view of two buffers that the caller owns. `entries` has room for every row being dense and
// distinct, but is filled from the front, so the pages that sparse data leave are never touched.
class RowStore {
 public:
  static constexpr int64_t kIndexWordsPerRow = 5;
  static constexpr int64_t kIndexHeaderWords = 3;

  RowStore(int32_t* index, Entry* entries, int32_t capacity, int32_t features);

  void Clear();
  // Stores `count` dense rows as the rows from `first` on. Returns false if they do not fit.
  // A row whose `keep` is false is not read and stays all zeros. `keep` may be null.
  bool Write(int32_t first, int32_t count, const float* rows, const bool* keep);
  // Writes the chosen rows as a dense matrix. Returns false if one is outside the store.
  bool Read(const int32_t* rows, int32_t count, float* matrix) const;

  int32_t capacity() const { return capacity_; }
  int32_t features() const { return features_; }
  int32_t distinct_count() const { return *distinct_count_; }
  // Equal rows share an id. Rows never written have id 0, the row of zeros.
  int32_t id(int32_t row) const { return ids_[row]; }
  const Entry* begin(int32_t id) const { return entries_ + starts_[id]; }
  const Entry* end(int32_t id) const { return entries_ + starts_[id + 1]; }

 private:
  int32_t Intern(const float* row);

  int32_t capacity_;
  int32_t features_;
  int32_t* distinct_count_;
  int32_t* ids_;      // [capacity]
  int32_t* buckets_;  // [3 * capacity]: an open-addressed table of ids, with 0 for free.
  int32_t* starts_;   // [capacity + 2]
  Entry* entries_;
};

// With at most this many features, near rows switch much the same units on.
constexpr int kFewFeatures = 8;

// A listed non-zero costs about one and a half times an entry of a matrix.
constexpr bool IsMostlyFull(int64_t non_zeros, int64_t size) { return 3 * non_zeros >= 2 * size; }

class Background;

// Consecutive features that an earlier layer has computed, a multiple of kWidthMultiple of them.
struct Computed {
  int first, width;
  In values;
  bool has_zeros;
};

// The distinct rows among a batch. A network needs to visit each of them once only.
struct Selection {
  // Returns false if a row number is outside the store. A `background` must be the store's.
  bool Assign(const RowStore& store, const int32_t* rows, int32_t count,
              const Background* background = nullptr);
  // Gives each of `rows` a slot of its own, as the features from `first` on. None is computed yet.
  void AssignEach(std::vector<SparseRow> rows, int first, int count);
  // How often each distinct row occurs.
  std::vector<float> Repeats() const;

  // The distinct rows: as a matrix if few values are zero, and then `distinct` only counts them.
  std::vector<SparseRow> distinct;
  std::vector<float> dense;
  // Unless it is empty, those are differences from `common`, and `whole` has the rows themselves.
  SparseRow common = {};
  std::vector<SparseRow> whole;
  bool has_common() const { return common.begin != common.end; }
  std::vector<int32_t> slot_of_row;
  bool in_order = false;  // Whether each row is its own slot.
  // Long sparse rows are cut by feature, so that the weights of one piece stay in the first cache.
  int CountPieces() const { return pieces_.empty() ? 1 : pieces_.size() / distinct.size(); }
  const SparseRow* Piece(int number) const {
    return pieces_.empty() ? distinct.data() : &pieces_[number * distinct.size()];
  }
  // The features that those rows hold. A torso's batch has others, with a row for each slot.
  int first_stored, stored;
  std::vector<Computed> computed;

 private:
  void Arrange(int64_t non_zeros);
  void CutIntoPieces(int count);
  void BringNearRowsTogether(int features);

  std::vector<int32_t> slot_of_id_;  // All -1 between calls.
  std::vector<int32_t> ids_, spare_;
  std::vector<float> unsorted_;
  std::vector<SparseRow> pieces_;
};

}  // namespace ecppo
