// Matrix products that skip zeros, for vector_ops.cc alone. See vector.h on linkage.
#pragma once

#include "network/products.h"

namespace ecppo {
namespace {

// The non-zero factors of a row, as the set bits of a mask.
struct MaskedTerms {
  uint64_t mask;
  const float* factors;
  ptrdiff_t step;

  bool empty() const { return mask == 0; }
  ptrdiff_t index() const { return __builtin_ctzll(mask); }
  const float* factor() const { return factors + index() * step; }
  void Advance() { mask &= mask - 1; }
};

struct ListedTerms {
  SparseRow row;

  bool empty() const { return row.begin == row.end; }
  ptrdiff_t index() const { return row.begin->index; }
  const float* factor() const { return &row.begin->value; }
  void Advance() { ++row.begin; }
};

// Two multiply-add units with a latency of four cycles need eight independent sums. A stretch of
// fewer vectors therefore sums its odd and its even terms apart.
template <int kVectors, class Terms>
ECPPO_ALWAYS_INLINE void AddTerms(Terms terms, const float* right, ptrdiff_t stride,
                                  Sums<1, kVectors>& sums) {
  asm("" : "+r"(right));  // Keeps the arithmetic on its address out of the loop.
  if constexpr (kVectors >= 8) {
    for (; !terms.empty(); terms.Advance()) {
      sums.Add(terms.factor(), 0, right + terms.index() * stride);
    }
  } else {
    Sums<1, kVectors> odd({}, 0, 0);
    while (!terms.empty()) {
      sums.Add(terms.factor(), 0, right + terms.index() * stride);
      terms.Advance();
      if (terms.empty()) break;
      odd.Add(terms.factor(), 0, right + terms.index() * stride);
      terms.Advance();
    }
    ECPPO_UNROLL
    for (int v = 0; v < kVectors; ++v) sums.parts[0][v] += odd.parts[0][v];
  }
}

// Rows differ in their non-zeros, so they share no loads and go one at a time.
template <int kVectors, class TermsOf>
__attribute__((noinline)) void MultiplyStretch(const Product& product, int first, int count,
                                               int column, TermsOf terms_of) {
  const Product p = product;
  for (int row = first; row < first + count; ++row) {
    Sums<1, kVectors> sums(p.start, row, column);
    AddTerms(terms_of(row), p.right.data + column, p.right.stride, sums);
    sums.Finish(p, row, column);
  }
}

template <class TermsOf>
void MultiplyTerms(const Product& p, int first, int count, TermsOf terms_of) {
  ForEachStretch<VectorsFor(1)>(p.width, [&](auto vectors, int column) {
    MultiplyStretch<decltype(vectors)::value>(p, first, count, column, terms_of);
  });
}

// Rows with much the same non-zeros are quicker together, on the union of their masks.
constexpr int kGroup = kRegisters == 32 ? 6 : 3;
// A term of a single row needs a load for each multiply-add. These are its costs in percent of a
// term of a row in a group: alone, and in a pair.
constexpr int kLoneTermCost = kRegisters == 32 ? 160 : 125, kPairedTermCost = 120;

ECPPO_ALWAYS_INLINE uint64_t UnionOfGroup(const uint64_t* masks) {
  uint64_t all = 0;
  for (int r = 0; r < kGroup; ++r) all |= masks[r];
  return all;
}

bool GroupsPay(const uint64_t* masks, int count, int term_cost) {
  int together = 0, alone = 0;
  for (int i = 0; i + kGroup <= count; i += kGroup) {
    together += kGroup * __builtin_popcountll(UnionOfGroup(masks + i));
    for (int r = 0; r < kGroup; ++r) alone += __builtin_popcountll(masks[i + r]);
  }
  return 100 * together < term_cost * alone;
}

__attribute__((noinline)) void MultiplyGroups(Factors left, const Product& product, int first,
                                              int count, const uint64_t* masks) {
  const Product p = product;
  for (int row = first; row < first + count; row += kGroup, masks += kGroup) {
    const uint64_t mask = UnionOfGroup(masks);
    const auto stretch = [&](auto vectors, int column) __attribute__((always_inline)) {
      Sums<kGroup, decltype(vectors)::value> sums(p.start, row, column);
      const float *factors = left.data + row * left.row_stride, *right = p.right.data + column;
      asm("" : "+r"(factors), "+r"(right));
      for (MaskedTerms terms = {mask, factors, left.step}; !terms.empty(); terms.Advance()) {
        sums.Add(terms.factor(), left.row_stride, right + terms.index() * p.right.stride);
      }
      sums.Finish(p, row, column);
    };
    ForEachStretch<VectorsFor(kGroup)>(p.width, stretch);
  }
}

// With 16 lanes, a row needs a panel this wide for the eight sums that keep both units busy.
constexpr bool kHasWidePanels = kLanes == 16;
constexpr int kWideVectors = 8, kWidePanel = kWideVectors * kLanes;

// Two rows of a wide panel share the loads of their common terms, and then take their own.
__attribute__((noinline)) void MultiplyPairs(Factors left, const Product& product, int first,
                                             int count, const uint64_t* masks) {
  const Product p = product;
  for (int row = first; row < first + count; row += 2, masks += 2) {
    Sums<2, kWideVectors> sums(p.start, row, 0);
    const float *factors = left.data + row * left.row_stride, *right = p.right.data;
    asm("" : "+r"(factors), "+r"(right));
    const auto add = [&](uint64_t mask, int from, int to) __attribute__((always_inline)) {
      for (MaskedTerms terms = {mask, factors, left.step}; !terms.empty(); terms.Advance()) {
        const float* values = right + terms.index() * p.right.stride;
        asm("" : "+r"(values));
        ECPPO_UNROLL
        for (int v = 0; v < kWideVectors; ++v) {
          const Vec value =
              to - from > 1 ? LoadOnce(values + v * kLanes) : Load(values + v * kLanes);
          ECPPO_UNROLL
          for (int r = from; r < to; ++r) {
            sums.parts[r][v] += terms.factor()[r * left.row_stride] * value;
          }
        }
      }
    };
    add(masks[0] & masks[1], 0, 2);
    add(masks[0] & ~masks[1], 0, 1);
    add(masks[1] & ~masks[0], 1, 2);
    sums.Finish(p, row, 0);
  }
}

void FindInRows(const float* rows, ptrdiff_t stride, int count, int inner, uint64_t* masks) {
  for (int i = 0; i < count; ++i, rows += stride) {
    uint64_t mask = 0;
    ECPPO_UNROLL
    for (int k = 0; k < kPanel; k += kWidthMultiple) {
      if (k < inner) mask |= NonZeroBits(rows + k) << k;
    }
    masks[i] = mask;
  }
}

// Each lane shifts in one bit per row, from the last row to the first.
void FindInColumns(const float* rows, ptrdiff_t stride, int count, int inner, uint64_t* masks) {
  for (int i = 0; i < count; ++i) masks[i] = 0;
  for (int first = 0; first < inner; first += 32) {
    ForEachStretch<VectorsFor(1)>(count, [&](auto vectors, int column) {
      constexpr int kVectors = decltype(vectors)::value;
      Bits bits[kVectors] = {};
      for (int k = Min(inner, first + 32) - 1; k >= first; --k) {
        ECPPO_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          bits[v] += bits[v] - (Bits)(Load(rows + k * stride + column + v * kLanes) != 0.0f);
        }
      }
      uint32_t words[kVectors * kLanes];
      __builtin_memcpy(words, bits, sizeof words);
      for (int i = 0; i < kVectors * kLanes; ++i) masks[column + i] |= uint64_t{words[i]} << first;
    });
  }
}

void MultiplyNonZerosOfPanel(Factors left, const Product& p) {
  for (int first = 0; first < p.rows; first += kPanel) {
    const int count = Min(kPanel, p.rows - first);
    uint64_t masks[kPanel];
    if (left.step == 1) {
      FindInRows(left.data + first * left.row_stride, left.row_stride, count, p.inner, masks);
    } else {
      FindInColumns(left.data + first, left.step, count, p.inner, masks);
    }
    for (int i = 0; i < count && p.wanted; ++i) masks[i] &= *p.wanted;
    const bool is_wide = kHasWidePanels && p.width == kWidePanel;
    int done = 0;
    if (GroupsPay(masks, count, is_wide ? kPairedTermCost : kLoneTermCost)) {
      done = count / kGroup * kGroup;
      MultiplyGroups(left, p, first, done, masks);
    } else if (is_wide) {
      done = count / 2 * 2;
      MultiplyPairs(left, p, first, done, masks);
    }
    MultiplyTerms(p, first + done, count - done, [left, first, &masks](int row) {
      const float* factors = left.data + row * left.row_stride;
      asm("" : "+r"(factors));
      return MaskedTerms{masks[row - first], factors, left.step};
    });
  }
}

void MultiplyNonZeros(Factors left, const Product& p) {
  // A wide panel takes 32 KB, and must leave room in the first cache for the other operands.
  if constexpr (kHasWidePanels) {
    if (FirstCacheBytes() >= 48 * 1024) {
      return MultiplyByPanels<MultiplyNonZerosOfPanel, kWidePanel>(left, p);
    }
  }
  MultiplyByPanels<MultiplyNonZerosOfPanel>(left, p);
}

void MultiplySparse(const SparseRow* left, const Product& p) {
  MultiplyTerms(p, 0, p.rows, [left](int row) { return ListedTerms{left[row]}; });
  ApplyTanh(p);
}

void AddOuterProducts(const SparseRow* left, int rows, bool squared, In right, int width,
                      Out sums) {
  ForEachStretch<VectorsFor(1)>(width, [=](auto vectors, int column) {
    constexpr int kVectors = decltype(vectors)::value;
    for (int row = 0; row < rows; ++row) {
      const Sums<1, kVectors> held(right, row, column);
      for (const Entry *entry = left[row].begin, *end = left[row].end; entry != end; ++entry) {
        const float factor = squared ? entry->value * entry->value : entry->value;
        float* to = sums.data + entry->index * sums.stride + column;
        ECPPO_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          Store(to + v * kLanes, Load(to + v * kLanes) + factor * held.parts[0][v]);
        }
      }
    }
  });
}

}  // namespace
}  // namespace ecppo
