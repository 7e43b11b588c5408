// Observations of a replay buffer, drawn and standardised as a network's inputs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "network/input_layer.h"

namespace ecppo::replay {

// One of `floats` and `bytes` is null.
struct Observations {
  const float* floats;
  const uint8_t* bytes;
  int features;
  const float *shift, *scale;
  float limit;

  void Standardise(int64_t row, float* out) const {
    floats ? From(floats + row * features, out) : From(bytes + row * features, out);
  }

 private:
  template <class Stored>
  void From(const Stored* __restrict stored, float* __restrict out) const {
    const float* __restrict shifts = shift, * __restrict scales = scale, most = limit;
    for (int k = 0, size = features; k < size; ++k) {
      const float x = (stored[k] - shifts[k]) * scales[k];
      const float floored = x < -most ? -most : x;  // A NaN passes through.
      out[k] = floored > most ? most : floored;
    }
  }
};

// The rows that a network reads in one gradient step.
class Minibatch {
 public:
  Minibatch(int rows, int width) : rows_(rows), width_(width) {
    selection_.first_stored = 0, selection_.stored = width;
    selection_.dense.resize(int64_t{rows} * width);
  }

  // Only until the first Draw.
  float* Row(int64_t row) { return selection_.dense.data() + row * width_; }

  // Wide rows are kept as their non-zeros, if those are few.
  void Draw(const Observations& observations, const int32_t* rows) {
    if (width_ < kFewestSparse) {
      for (int i = 0; i < rows_; ++i) observations.Standardise(rows[i], Row(i));
      return;
    }
    entries_.resize(int64_t{rows_} * width_);
    float* row = one_row_.Reserve(width_);
    std::vector<SparseRow> listed(rows_);
    Entry* free = entries_.data();
    for (int i = 0; i < rows_; ++i) {
      observations.Standardise(rows[i], row);
      listed[i].begin = free;
      listed[i].end = free = BestVectorOps().list_non_zeros(row, width_, free);
    }
    selection_.AssignEach(std::move(listed), 0, width_);
  }

  void MarkNonZeros(std::vector<char>& inputs) const {
    if (!selection_.dense.empty()) return std::fill(inputs.begin(), inputs.end(), true);
    for (auto [entry, end] : selection_.distinct) {
      for (; entry != end; ++entry) inputs[entry->index] = true;
    }
  }

  // Piece `number` of `count`, which are as equal as they can be.
  Block Piece(int number, int count) const {
    const int first = int64_t{rows_} * number / count;
    return {selection_, first, static_cast<int>(int64_t{rows_} * (number + 1) / count - first)};
  }
  int FewestPieces() const { return (rows_ + kBlock - 1) / kBlock; }

  template <class Visit>
  void ForEachBlock(const Visit& visit) const {
    for (int number = 0; number < FewestPieces(); ++number) visit(Piece(number, FewestPieces()));
  }

 private:
  static constexpr int kFewestSparse = 48;

  int rows_, width_;
  Selection selection_;
  std::vector<Entry> entries_;
  Scratch one_row_;
};

}  // namespace ecppo::replay
