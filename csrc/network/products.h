// Dense matrix products over a vector width, for vector_ops.cc alone. See vector.h on linkage.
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

template <void (*kMultiplyPanel)(Factors, const Product&), int kColumns = kPanel>
void MultiplyByPanels(Factors left, const Product& whole) {
  alignas(64) float copy[kPanel * kColumns];
  for (int column = 0; column < whole.width; column += kColumns) {
    Product p = whole;
    p.width = Min(kColumns, whole.width - column);
    p.start = FromColumn(whole.start, column);
    p.out = FromColumn(whole.out, column);
    p.activations = FromColumn(whole.activations, column);
    for (int k = 0; k < whole.inner; k += kPanel) {
      p.inner = Min(kPanel, whole.inner - k);
      p.right = {whole.right.data + k * whole.right.stride + column, whole.right.stride};
      p.wanted = whole.wanted ? whole.wanted + k / kPanel : nullptr;
      p.activation = k + p.inner == whole.inner ? whole.activation : Activation::kIdentity;
      // Rows that lie a large power of two apart compete for a few sets of the cache.
      if (p.right.stride % (2 * kColumns) == 0 && p.rows >= kPanel / 2) {
        for (int i = 0; i < p.inner; ++i) {
          CopyRow(p.right.data + i * p.right.stride, p.width, copy + i * kColumns);
        }
        p.right = {copy, kColumns};
      }
      kMultiplyPanel({left.data + k * left.step, left.row_stride, left.step}, p);
      p.start = {p.out.data, p.out.stride};
    }
  }
  ApplyTanh(whole);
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
