#include "network/input_layer.h"

#include "network/matrices.h"

namespace ecppo {
namespace {

Out WeightsFrom(const Layer& layer, int first_input) {
  return Out{layer.weights, layer.outputs}.From(first_input);
}

}  // namespace

void InputLayer::Forward(const Layer& layer, Block block, Activation activation, Out out) {
  const VectorOps& ops = BestVectorOps();
  const Selection& batch = block.batch;
  In start = {layer.biases, 0};
  if (batch.has_common()) {
    thread_local Scratch memory;
    const Out sums = {memory.Reserve(layer.outputs), 0};
    ops.multiply_sparse(&batch.common,
                        {1, batch.stored, layer.outputs, WeightsFrom(layer, 0), start, sums});
    start = sums;
  }
  int remaining = layer.inputs;
  const auto product = [&](int first, int count) {
    Product part = {block.count, count, layer.outputs, WeightsFrom(layer, first), start, out};
    if ((remaining -= count) == 0) part.activation = activation;
    start = out;
    return part;
  };
  if (!batch.dense.empty()) {
    const In rows = In{batch.dense.data(), batch.stored}.From(block.first);
    ops.multiply(AsIs(rows), product(batch.first_stored, batch.stored));
  } else if (batch.stored > 0) {
    const Product whole = product(batch.first_stored, batch.stored);
    for (int piece = 0; piece < batch.CountPieces(); ++piece) {
      Product part = whole;
      if (piece > 0) part.start = out;
      if (piece + 1 < batch.CountPieces()) part.activation = Activation::kIdentity;
      ops.multiply_sparse(batch.Piece(piece) + block.first, part);
    }
  }
  for (const Computed& part : batch.computed) {
    const auto multiply = part.has_zeros ? ops.multiply_non_zeros : ops.multiply;
    multiply(AsIs(part.values.From(block.first)), product(part.first, part.width));
  }
}

void InputLayer::StartSums(const Layer& layer, const Layer& sums, Out cotangents) {
  layer_ = layer, sums_ = sums, cotangents_ = cotangents;
  started_ = 0;
}

InputLayer::Part& InputLayer::StartPart(const Computed& computed, bool terms_have_zeros) {
  if (parts_.size() == started_) parts_.emplace_back();
  Part& part = parts_[started_++];
  part.first = computed.first, part.width = computed.width;
  part.by_signals = terms_have_zeros && !computed.has_zeros;
  if (part.by_signals) Zeros(part.transposed_sums, sums_.outputs, part.width);
  if (cotangents_.data) TransposeWeights(layer_, part.first, part.width, part.transposed_weights);
  return part;
}

void InputLayer::FinishSums() {
  for (size_t n = 0; n < started_; ++n) {
    Part& part = parts_[n];
    if (!part.by_signals) continue;
    AddTranspose({part.transposed_sums.data(), StrideFor(part.width)}, sums_.outputs, part.width,
                 WeightsFrom(sums_, part.first));
  }
}

void InputLayer::Backward(Block block, const int32_t* kept, int count, In terms,
                          bool terms_have_zeros, bool squared) {
  const std::vector<Computed>& parts = block.batch.computed;
  if (block.batch.stored > 0) AddToStored(block, kept, count, terms, squared);
  for (size_t n = 0, column = 0; n < parts.size(); column += parts[n++].width) {
    const auto& [first, width, all_values, has_zeros] = parts[n];
    const Out spare = Reserve(rows_, count, width);
    In values = all_values.From(block.first);
    if (kept) ops_.gather_rows(values, kept, count, width, spare), values = spare;
    if (squared) ops_.square_rows(values, count, width, nullptr, spare), values = spare;
    Part& part = n < started_ ? parts_[n] : StartPart(parts[n], terms_have_zeros);
    if (part.by_signals) {
      const Out sums = {part.transposed_sums.data(), spare.stride};
      ops_.multiply_non_zeros(Transposed(terms),
                              Accumulation(sums_.outputs, count, width, values, sums));
    } else {
      (has_zeros ? ops_.multiply_non_zeros : ops_.multiply)(
          Transposed(values),
          Accumulation(width, count, sums_.outputs, terms, WeightsFrom(sums_, first)));
    }
    if (!cotangents_.data) continue;

    const Out sums = cotangents_.From(block.first, column);
    const In weights = {part.transposed_weights.data(), spare.stride};
    Product product = Accumulation(count, layer_.outputs, width, weights, sums);
    if (kept) product.start = {}, product.out = spare;
    (terms_have_zeros ? ops_.multiply_non_zeros : ops_.multiply)(AsIs(terms), product);
    if (kept) ops_.scatter_rows(spare, nullptr, kept, count, width, sums);
  }
}

void InputLayer::AddToStored(Block block, const int32_t* kept, int count, In terms, bool squared) {
  const Selection& batch = block.batch;
  const Out out = WeightsFrom(sums_, batch.first_stored);
  const auto add = [&](const SparseRow* all) {
    SparseRow rows[kBlock];
    for (int i = 0; i < count; ++i) rows[i] = all[block.first + (kept ? kept[i] : i)];
    ops_.add_outer_products(rows, count, squared, terms, sums_.outputs, out);
  };
  if (batch.has_common()) {
    if (squared) return add(batch.whole.data());  // The squares of differences would not add up.
    float* total = rows_.Zeros(sums_.outputs);
    ops_.add_rows(terms, count, sums_.outputs, total);
    ops_.add_outer_products(&batch.common, 1, false, {total, 0}, sums_.outputs, out);
  }
  if (batch.dense.empty()) {
    for (int piece = 0; piece < batch.CountPieces(); ++piece) add(batch.Piece(piece));
    return;
  }
  const int64_t features = batch.stored;
  const float* rows = &batch.dense[block.first * features];
  if (squared || kept) {
    float* copy = rows_.Reserve(count * features);
    for (int i = 0; i < count; ++i) {
      const float* row = rows + (kept ? kept[i] : i) * features;
      for (int k = 0; k < features; ++k) {
        copy[i * features + k] = squared ? row[k] * row[k] : row[k];
      }
    }
    rows = copy;
  }
  ops_.multiply(Transposed({rows, features}),
                Accumulation(features, count, sums_.outputs, terms, out));
}

}  // namespace ecppo
