// Matrix products over a vector width, for vector_ops.cc alone. See vector.h on linkage.
#pragma once

#include "network/vector.h"
#include "network/vector_ops.h"

namespace ecppo {
namespace {

// Products go by panels of `right` of this size squared: 16 KB, which stay in the first cache, and
// one bit of a uint64_t per row.
constexpr int kPanel = 64;

constexpr int Min(int a, int b) { return a < b ? a : b; }

template <int kValue>
struct Count {
  static constexpr int value = kValue;
};

// Calls body(Count<vectors>, first column) for the widest stretches that cover `width` columns.
template <int kVectors, class Body>
ECPPO_ALWAYS_INLINE void ForEachStretch(int width, const Body& body, int column = 0) {
  for (; column + kVectors * kLanes <= width; column += kVectors * kLanes) {
    body(Count<kVectors>{}, column);
  }
  if constexpr (kVectors * kLanes > kWidthMultiple) {
    ForEachStretch<kVectors / 2>(width, body, column);
  }
}

// The most vectors per row, as a power of two, with which `rows` of sums stay in registers.
constexpr int VectorsFor(int rows) {
  int vectors = kPanel / kLanes;
  while (rows * vectors > kRegisters * 3 / 4) vectors /= 2;
  return vectors;
}

// A block of a product's output, held in registers.
template <int kRows, int kVectors>
struct Sums {
  Vec parts[kRows][kVectors];

  template <class Function>
  ECPPO_ALWAYS_INLINE void Map(In other, int row, int column, Function function) {
    const float* from = other.data + row * other.stride + column;
    ECPPO_UNROLL
    for (int r = 0; r < kRows; ++r) {
      ECPPO_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        parts[r][v] = function(parts[r][v], from + r * other.stride + v * kLanes);
      }
    }
  }

  ECPPO_ALWAYS_INLINE Sums(In start, int row, int column) : parts{} {
    if (start.data) Map(start, row, column, [](Vec, const float* from) { return Load(from); });
  }

  // Adds the outer product of a column of factors and a row.
  ECPPO_ALWAYS_INLINE void Add(const float* factors, ptrdiff_t stride, const float* row) {
    asm("" : "+r"(row));  // One address register: indexed operands cost extra micro-ops.
    // The shorter of the two operands stays in registers.
    ECPPO_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = kRows < kVectors ? i % kRows : i / kVectors;
      const int v = kRows < kVectors ? i / kRows : i % kVectors;
      parts[r][v] += factors[r * stride] * Load(row + v * kLanes);
    }
  }

  // Applying tanh is left to a pass of its own, since it needs the registers.
  ECPPO_ALWAYS_INLINE void Finish(const Product& p, int row, int column) {
    const In out = {p.out.data, p.out.stride};
    const auto write = [&](auto function) __attribute__((always_inline)) {
      const float* given = p.activations.data ? p.activations.data : p.out.data;
      given += row * p.activations.stride + column;
      float* to = p.out.data + row * out.stride + column;
      const ptrdiff_t given_stride = p.activations.stride;
      ECPPO_UNROLL
      for (int r = 0; r < kRows; ++r, to += out.stride, given += given_stride) {
        ECPPO_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          Store(to + v * kLanes, function(parts[r][v], given + v * kLanes));
        }
      }
    };
    using Given = const float*;
    if (p.activations.data) {
      switch (p.activation) {
        case Activation::kRelu:
          return write([](Vec s, Given y) { return Load(y) > 0.0f ? s : Vec{}; });
        case Activation::kLeakyRelu:
          return write([](Vec s, Given y) { return Load(y) < 0.0f ? kLeakySlope * s : s; });
        case Activation::kTanh:
          return write([](Vec s, Given y) { return s * (1.0f - Load(y) * Load(y)); });
        case Activation::kIdentity:
          break;
      }
    } else if (p.activation == Activation::kRelu) {
      return write([](Vec x, Given) { return Max(Vec{}, x); });
    } else if (p.activation == Activation::kLeakyRelu) {
      return write([](Vec x, Given) { return Max(kLeakySlope * x, x); });
    }
    write([](Vec x, Given) { return x; });
  }
};

// Each loaded vector of `right` serves kRows multiply-adds. Returns the first row not done.
template <int kRows>
__attribute__((noinline)) int MultiplyRows(Factors left, const Product& product, int row) {
  const Product p = product;  // Stores through float* could otherwise alias it.
  for (; row + kRows <= p.rows; row += kRows) {
    const auto stretch = [&](auto vectors, int column) __attribute__((always_inline)) {
      Sums<kRows, decltype(vectors)::value> sums(p.start, row, column);
      const float *factors = left.data + row * left.row_stride, *right = p.right.data + column;
      int remaining = p.inner;
      do {
        sums.Add(factors, left.row_stride, right);
        factors += left.step, right += p.right.stride;
      } while (--remaining);
      sums.Finish(p, row, column);
    };
    ForEachStretch<VectorsFor(kRows)>(p.width, stretch);
  }
  return row;
}

void MultiplyPanel(Factors left, const Product& p) {
  int row = MultiplyRows<6>(left, p, 0);
  if (p.rows - row >= 4) row = MultiplyRows<4>(left, p, row);
  if (p.rows - row >= 2) row = MultiplyRows<2>(left, p, row);
  if (p.rows - row >= 1) MultiplyRows<1>(left, p, row);
}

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
// A term of a single row needs a load for each multiply-add. This is its cost in percent of a term
// of a row in a group.
constexpr int kLoneTermCost = kRegisters == 32 ? 160 : 125;

ECPPO_ALWAYS_INLINE uint64_t UnionOfGroup(const uint64_t* masks) {
  uint64_t all = 0;
  for (int r = 0; r < kGroup; ++r) all |= masks[r];
  return all;
}

bool GroupsPay(const uint64_t* masks, int count) {
  int together = 0, alone = 0;
  for (int i = 0; i + kGroup <= count; i += kGroup) {
    together += kGroup * __builtin_popcountll(UnionOfGroup(masks + i));
    for (int r = 0; r < kGroup; ++r) alone += __builtin_popcountll(masks[i + r]);
  }
  return 100 * together < kLoneTermCost * alone;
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
    const int grouped = GroupsPay(masks, count) ? count / kGroup * kGroup : 0;
    MultiplyGroups(left, p, first, grouped, masks);
    MultiplyTerms(p, first + grouped, count - grouped, [left, first, &masks](int row) {
      const float* factors = left.data + row * left.row_stride;
      asm("" : "+r"(factors));
      return MaskedTerms{masks[row - first], factors, left.step};
    });
  }
}

void CopyRow(const float* from, int width, float* to) {
  ForEachStretch<VectorsFor(1)>(width, [=](auto vectors, int column) {
    ECPPO_UNROLL
    for (int v = 0; v < decltype(vectors)::value; ++v) {
      Store(to + column + v * kLanes, Load(from + column + v * kLanes));
    }
  });
}

void ApplyTanh(const Product& p) {
  if (p.activation != Activation::kTanh || p.activations.data) return;
  for (int row = 0; row < p.rows; ++row) {
    float* values = p.out.data + row * p.out.stride;
    for (int k = 0; k < p.width; k += kLanes) Store(values + k, Tanh(Load(values + k)));
  }
}

template <class T>
Matrix<T> FromColumn(Matrix<T> matrix, int column) {
  return {matrix.data ? matrix.data + column : nullptr, matrix.stride};
}

template <void (*kMultiplyPanel)(Factors, const Product&)>
void MultiplyByPanels(Factors left, const Product& whole) {
  alignas(64) float copy[kPanel * kPanel];
  for (int column = 0; column < whole.width; column += kPanel) {
    Product p = whole;
    p.width = Min(kPanel, whole.width - column);
    p.start = FromColumn(whole.start, column);
    p.out = FromColumn(whole.out, column);
    p.activations = FromColumn(whole.activations, column);
    for (int k = 0; k < whole.inner; k += kPanel) {
      p.inner = Min(kPanel, whole.inner - k);
      p.right = {whole.right.data + k * whole.right.stride + column, whole.right.stride};
      p.wanted = whole.wanted ? whole.wanted + k / kPanel : nullptr;
      p.activation = k + p.inner == whole.inner ? whole.activation : Activation::kIdentity;
      // Rows that lie a large power of two apart compete for a few sets of the cache.
      if (p.right.stride % (2 * kPanel) == 0 && p.rows >= kPanel / 2) {
        for (int i = 0; i < p.inner; ++i) {
          CopyRow(p.right.data + i * p.right.stride, p.width, copy + i * kPanel);
        }
        p.right = {copy, kPanel};
      }
      kMultiplyPanel({left.data + k * left.step, left.row_stride, left.step}, p);
      p.start = {p.out.data, p.out.stride};
    }
  }
  ApplyTanh(whole);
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

template <int kRows>
int DotRows(In left, int rows, In right, int outputs, int width, const float* bias, Out out,
            int row) {
  for (; row + kRows <= rows; row += kRows) {
    for (int j = 0; j < outputs; ++j) {
      Vec sums[kRows] = {};
      for (int k = 0; k < width; k += kLanes) {
        const Vec factor = Load(right.data + j * right.stride + k);
        ECPPO_UNROLL
        for (int i = 0; i < kRows; ++i) {
          sums[i] += factor * Load(left.data + (row + i) * left.stride + k);
        }
      }
      const float start = bias[j];
      ECPPO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        out.data[j * out.stride + row + i] = start + SumLanes(sums[i]);
      }
    }
  }
  return row;
}

void DotProducts(In left, int rows, In right, int outputs, int width, const float* bias, Out out) {
  const int done = DotRows<8>(left, rows, right, outputs, width, bias, out, 0);
  DotRows<1>(left, rows, right, outputs, width, bias, out, done);
}

}  // namespace
}  // namespace ecppo
