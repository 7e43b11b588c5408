#include "network/pass.h"

#include <algorithm>
#include <numeric>

#include "network/matrices.h"

namespace ecppo {
namespace {

// The share of non-zeros in the first few rows.
float Density(In rows, int count, int width) {
  int non_zeros = 0;
  for (int i = 0; i < std::min(count, 8); ++i) {
    for (int k = 0; k < width; ++k) non_zeros += rows.data[i * rows.stride + k] != 0.0f;
  }
  return static_cast<float>(non_zeros) / width;
}

constexpr int kFoldedRows = kBlock / 2;

bool CanFold(const Mlp& mlp, Block block) {
  const bool piecewise_linear =
      mlp.activation == Activation::kRelu || mlp.activation == Activation::kLeakyRelu;
  return piecewise_linear && !mlp.layers.front().gains && !block.batch.dense.empty() &&
         block.batch.computed.empty() && mlp.layers.front().inputs <= kFewFeatures &&
         block.count >= kFoldedRows;
}

}  // namespace

Pass& Pass::OfThisThread() {
  thread_local Pass pass;
  return pass;
}

void Pass::Start(const Mlp& mlp, int member) {
  mlp_ = &mlp;
  multiply_ = mlp.activation == Activation::kRelu ? ops_.multiply_non_zeros : ops_.multiply;
  layers_.resize(mlp.layers.size());
  for (size_t l = 0; l < layers_.size(); ++l) {
    layers_[l].parameters = mlp.layers[l].OfMember(member);
  }
  LayerWork& last = layers_.back();
  if (layers_.size() > 1) {
    TransposeWeights(last.parameters, 0, last.parameters.inputs, last.transposed_weights);
  }
}

const float* Pass::Forward(Block block, float* hidden) {
  const Layer& last = layers_.back().parameters;
  const Out outputs = {outputs_.Reserve(int64_t{last.units} * kOutputStride), kOutputStride};
  if (layers_.size() == 1) {
    const Out out = {hidden, last.record_stride()};
    InputLayer::Forward(last, block, Activation::kIdentity, out);
    Transpose(out, block.count, last.units, outputs);
    return outputs.data;
  }
  In inputs = {};
  for (size_t l = 0; l + 1 < layers_.size(); ++l) {
    const Layer& layer = layers_[l].parameters;
    const Out out = {hidden, layer.record_stride()};
    const Activation activation = layer.gains ? Activation::kIdentity : mlp_->activation;
    const Product product = {
        block.count,       layer.inputs, layer.outputs, {layer.weights, layer.outputs},
        {layer.biases, 0}, out,          activation};
    if (l == 0) {
      InputLayer::Forward(layer, block, activation, out);
    } else if (l == 1 && CanFold(*mlp_, block)) {
      MultiplyFolded(block, inputs, product);
    } else {
      multiply_(AsIs(inputs), product);
    }
    if (layer.gains) ops_.normalise(layer.norm(mlp_->activation), block.count, out);
    inputs = out;
    hidden += block.count * out.stride;
  }
  const In weights = {layers_.back().transposed_weights.data(), StrideFor(last.inputs)};
  ops_.dot_products(inputs, block.count, weights, last.outputs, last.inputs, last.biases, outputs);
  return outputs.data;
}

// The second layer's product. A first-layer unit that is on one side of its kink for all of some
// rows is linear in their few features. All such units together then cost only a term per feature.
void Pass::MultiplyFolded(Block block, In inputs, const Product& product) {
  const Layer& first = layers_.front().parameters;
  const int features = first.inputs, units = first.outputs, width = product.width;
  const float low_slope = mlp_->activation == Activation::kRelu ? 0.0f : kLeakySlope;
  float* lowest = fold_.Reserve(int64_t{3} * units + int64_t{features + 1} * (units + width));
  float *highest = lowest + units, *slopes = highest + units, *linear = slopes + units;
  float* folded = linear + (features + 1) * units;
  for (int row = 0; row < block.count; row += kFoldedRows) {
    const In hidden = {inputs.data + row * inputs.stride, inputs.stride};
    Product part = product;
    part.rows = std::min(kFoldedRows, block.count - row);
    part.out.data += row * part.out.stride;
    ops_.column_ranges(hidden, part.rows, units, lowest, highest);
    kinked_.assign((units + 63) / 64, 0);
    int saved_terms = 0;
    for (int k = 0; k < units; ++k) {
      const bool on = lowest[k] > 0.0f, off = highest[k] <= 0.0f;
      slopes[k] = on + off * low_slope;
      saved_terms += slopes[k] != 0.0f;
      kinked_[k / 64] |= uint64_t{!(on | off)} << k % 64;
    }
    // The folding itself is a product of a row per feature.
    if (saved_terms * (part.rows - 2 * (features + 1)) < (features + 6) * part.rows) {
      multiply_(AsIs(hidden), part);
      continue;
    }
    for (int f = 0; f <= features; ++f) {
      const float* from = f < features ? first.weights + f * units : first.biases;
      for (int k = 0; k < units; ++k) linear[f * units + k] = slopes[k] * from[k];
    }
    ops_.multiply_non_zeros({linear, units, 1},
                            {features + 1, units, width, part.right, {}, {folded, width}});
    float* biases = folded + features * width;
    for (int j = 0; j < width; ++j) biases[j] += product.start.data[j];
    const float* rows = &block.batch.dense[int64_t{block.first + row} * features];
    ops_.multiply({rows, features, 1},
                  {part.rows, features, width, {folded, width}, {biases, 0}, part.out});
    part.start = {part.out.data, part.out.stride};
    part.wanted = kinked_.data();
    ops_.multiply_non_zeros(AsIs(hidden), part);
  }
}

void Pass::TransposeHiddenWeights() {
  for (size_t l = 1; l + 1 < layers_.size(); ++l) {
    LayerWork& work = layers_[l];
    TransposeWeights(work.parameters, 0, work.parameters.inputs, work.transposed_weights);
  }
}

void Pass::InputSlopes(Block block, const float* hidden, int first, int count, Out slopes) {
  TransposeHiddenWeights();
  std::fill_n(Cotangents(), block.count, 1.0f);
  for (size_t l = 1; l < layers_.size(); ++l) {
    layers_[l - 1].sums = {};
    layers_[l].inputs = {hidden, layers_[l - 1].parameters.record_stride()};
    hidden += block.count * layers_[l].inputs.stride;
  }
  In later = {cotangents_.data(), kOutputStride};
  for (size_t l = layers_.size() - 1; l-- > 0;) {
    const Out signals = Reserve(signals_[l % 2], kBlock, layers_[l].parameters.outputs);
    FindSignals(l, block.count, later, nullptr, signals);
    later = signals;
  }
  const Layer& layer = layers_.front().parameters;
  ops_.dot_products(later, block.count, In{layer.weights, layer.outputs}.From(first), count,
                    layer.outputs, fold_.Zeros(count), slopes);
}

void Pass::StartSums(const Layers& sums, int member, Out input_cotangents) {
  for (size_t l = 0; l < layers_.size(); ++l) {
    LayerWork& work = layers_[l];
    work.sums = sums[l].OfMember(member);
    work.order = LayerWork::kUndecided;
  }
  TransposeHiddenWeights();
  first_.StartSums(layers_.front().parameters, layers_.front().sums, input_cotangents);
  if (layers_.size() == 1) return;
  LayerWork& last = layers_.back();
  last.order = LayerWork::kBySignals;
  last.transposed_sums.Zeros(int64_t{StrideFor(last.sums.inputs)} * last.sums.outputs);
}

void Pass::FinishSums() {
  first_.FinishSums();
  for (LayerWork& work : layers_) {
    if (work.order != LayerWork::kBySignals) continue;
    const Layer& sums = work.sums;
    AddTranspose({work.transposed_sums.data(), StrideFor(sums.inputs)}, sums.outputs, sums.inputs,
                 {sums.weights, sums.outputs});
  }
}

void Pass::AddGradient(Block block, const float* hidden) { Backward(block, hidden, nullptr); }

void Pass::AddSquaredGradients(Block block, const float* hidden, const float* repeats) {
  const int64_t size = int64_t{mlp_->outputs()} * kOutputStride;
  std::fill_n(cotangents_.Reserve(size), size, 1.0f);
  Backward(block, hidden, repeats);
}

// A clipped loss ignores many rows. Moves the others together, and returns their number.
int Pass::KeepRowsWithGradients(Block block, const float* hidden) {
  float* cotangents = cotangents_.data();
  const int64_t outputs = mlp_->outputs();
  int32_t has_gradient[kBlock] = {};
  for (int64_t j = 0; j < outputs; ++j) {
    for (int i = 0; i < block.count; ++i) {
      has_gradient[i] |= cotangents[j * kOutputStride + i] != 0.0f;
    }
  }
  int count = 0;
  for (int i = 0; i < block.count; ++i) {
    kept_[count] = i;
    count += has_gradient[i];
  }
  const bool worth_moving = 16 * count < 15 * block.count;
  if (!worth_moving) std::iota(kept_, kept_ + (count = block.count), 0);
  for (int64_t j = 0; j < outputs && worth_moving; ++j) {
    float* row = cotangents + j * kOutputStride;
    for (int i = 0; i < count; ++i) row[i] = row[kept_[i]];
  }
  float* free = kept_hidden_.Reserve(kBlock * mlp_->hidden_size());
  for (size_t l = 1; l < layers_.size(); ++l) {
    const int width = layers_[l - 1].sums.record_size();
    const int64_t stride = StrideFor(width);
    if (worth_moving) ops_.gather_rows({hidden, stride}, kept_, count, width, {free, stride});
    layers_[l].inputs = {worth_moving ? free : hidden, stride};
    hidden += block.count * stride;
    free += count * stride;
  }
  return count;
}

// Given `repeats` it sums squared gradients: those of a dense layer are the product of its squared
// inputs and its squared signals.
void Pass::Backward(Block block, const float* hidden, const float* repeats) {
  const int count = KeepRowsWithGradients(block, hidden);
  if (count == 0) return;
  const size_t depth = layers_.size();
  if (depth > 1) AddToLastLayer(count, repeats);
  In later = {cotangents_.data(), kOutputStride};
  for (size_t l = std::max<size_t>(depth - 1, 1); l-- > 0;) {
    LayerWork& work = layers_[l];
    const int width = work.sums.outputs;
    const Out signals = Reserve(signals_[l % 2], kBlock, width);
    FindSignals(l, count, later, repeats, signals);
    later = signals;

    const In terms = repeats ? Squared(signals, count, width, repeats, squared_signals_) : later;
    ops_.add_rows(terms, count, width, work.sums.biases);
    if (l == 0) {
      return first_.Backward(block, count < block.count ? kept_ : nullptr, count, terms,
                             multiply_ != ops_.multiply && !work.sums.gains, repeats != nullptr);
    }
    In inputs = work.inputs;
    if (repeats) inputs = Squared(inputs, count, work.sums.inputs, nullptr, squared_inputs_);
    AddToHiddenLayer(work, count, inputs, terms);
  }
}

// The cotangents of a layer's sums, from those of the next layer's, or else of the outputs.
void Pass::FindSignals(size_t layer, int count, In later, const float* repeats, Out signals) {
  const Layer &own = layers_[layer].parameters, &sums = layers_[layer].sums;
  if (layers_.size() == 1) {
    std::fill_n(signals.data, count * signals.stride, 0.0f);
    return Transpose(later, own.units, count, signals);
  }
  LayerWork& next = layers_[layer + 1];
  const bool is_last = layer + 2 == layers_.size();
  const auto multiply = is_last || own.gains ? ops_.multiply : multiply_;
  multiply(is_last ? Transposed(later) : AsIs(later),
           {count,
            next.parameters.outputs,
            own.outputs,
            {next.transposed_weights.data(), signals.stride},
            {},
            signals,
            mlp_->activation,
            next.inputs});
  if (!own.gains) return;
  ops_.normalise_back(own.norm(mlp_->activation), count, next.inputs, repeats, signals, sums.gains,
                      sums.shifts);
}

void Pass::AddToLastLayer(int count, const float* repeats) {
  LayerWork& work = layers_.back();
  const int width = work.sums.inputs, outputs = work.sums.outputs;
  const In terms = repeats ? In{repeats, 0} : In{cotangents_.data(), kOutputStride};
  const In inputs =
      repeats ? Squared(work.inputs, count, width, nullptr, squared_inputs_) : work.inputs;
  const Out sums = {work.transposed_sums.data(), StrideFor(width)};
  ops_.multiply(AsIs(terms), Accumulation(outputs, count, width, inputs, sums));
  for (int j = 0; j < outputs; ++j) {
    const float* row = terms.data + j * terms.stride;
    work.sums.biases[j] += std::accumulate(row, row + count, 0.0f);
  }
}

void Pass::AddToHiddenLayer(LayerWork& work, int count, In inputs, In terms) {
  const Layer& sums = work.sums;
  const int stride = StrideFor(sums.inputs);
  if (work.order == LayerWork::kUndecided) {
    const bool by_signals =
        mlp_->activation == Activation::kRelu &&
        Density(terms, count, sums.outputs) < Density(inputs, count, sums.inputs);
    work.order = by_signals ? LayerWork::kBySignals : LayerWork::kByInputs;
    if (by_signals) work.transposed_sums.Zeros(int64_t{stride} * sums.outputs);
  }
  if (work.order == LayerWork::kBySignals) {
    const Out out = {work.transposed_sums.data(), stride};
    multiply_(Transposed(terms), Accumulation(sums.outputs, count, sums.inputs, inputs, out));
  } else {
    const Out out = {sums.weights, sums.outputs};
    multiply_(Transposed(inputs), Accumulation(sums.inputs, count, sums.outputs, terms, out));
  }
}

In Pass::Squared(In rows, int count, int width, const float* repeats, Scratch& memory) {
  const Out out = {memory.Reserve(count * rows.stride), rows.stride};
  ops_.square_rows(rows, count, width, repeats, out);
  return {out.data, out.stride};
}

}  // namespace ecppo
