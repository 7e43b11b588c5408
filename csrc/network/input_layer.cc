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
    ops.multiply_sparse(&batch.distinct[block.first], product(batch.first_stored, batch.stored));
  }
  for (const Computed& part : batch.computed) {
    const auto multiply = part.has_zeros ? ops.multiply_non_zeros : ops.multiply;
    multiply(AsIs(part.values.From(block.first)), product(part.first, part.width));
  }
}

void InputLayer::StartSums(const Layer& layer, const Layer& sums, Out cotangents) {
  layer_ = layer, sums_ = sums, cotangents_ = cotangents;
  transposed_.clear();
}

void InputLayer::Backward(Block block, const int32_t* kept, int count, In terms,
                          bool terms_have_zeros, bool squared) {
  const std::vector<Computed>& parts = block.batch.computed;
  if (block.batch.stored > 0) AddToStored(block, kept, count, terms, squared);
  if (transposed_memory_.size() < parts.size()) transposed_memory_.resize(parts.size());
  for (size_t n = 0, column = 0; n < parts.size(); column += parts[n++].width) {
    const auto& [first, width, all_values, has_zeros] = parts[n];
    const Out spare = Reserve(rows_, count, width);
    In values = all_values.From(block.first);
    if (kept) ops_.gather_rows(values, kept, count, width, spare), values = spare;
    if (squared) ops_.square_rows(values, count, width, nullptr, spare), values = spare;
    (has_zeros ? ops_.multiply_non_zeros : ops_.multiply)(
        Transposed(values),
        Accumulation(width, count, sums_.outputs, terms, WeightsFrom(sums_, first)));
    if (!cotangents_.data) continue;

    if (transposed_.size() == n) {
      transposed_.push_back(TransposeWeights(layer_, first, width, transposed_memory_[n]));
    }
    const Out sums = cotangents_.From(block.first, column);
    Product product = Accumulation(count, layer_.outputs, width, transposed_[n], sums);
    if (kept) product.start = {}, product.out = spare;
    (terms_have_zeros ? ops_.multiply_non_zeros : ops_.multiply)(AsIs(terms), product);
    if (kept) ops_.scatter_rows(spare, nullptr, kept, count, width, sums);
  }
}

void InputLayer::AddToStored(Block block, const int32_t* kept, int count, In terms, bool squared) {
  const Selection& batch = block.batch;
  const Out out = WeightsFrom(sums_, batch.first_stored);
  if (batch.dense.empty()) {
    SparseRow rows[kBlock];
    for (int i = 0; i < count; ++i) rows[i] = batch.distinct[block.first + (kept ? kept[i] : i)];
    return ops_.add_outer_products(rows, count, squared, terms, sums_.outputs, out);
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
