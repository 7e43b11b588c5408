#include "torso/encoder.h"

#include <algorithm>

#include "network/matrices.h"

namespace ecppo::torso {
namespace {

// The patches that are gathered for one product.
constexpr int kPatches = 96;
// The dense layer's outputs that one job sums, so that all images' sums stay in the second cache.
constexpr int kColumns = 64;

struct Workspace {
  Scratch gathered, products, transposed, signals;
};
thread_local Workspace workspace;

Activation BeforeNorm(const Layer& layer) {
  return layer.gains ? Activation::kIdentity : Activation::kRelu;
}

// Turns the cotangents of a layer's activations into those of its product.
void PassActivationBack(const Layer& layer, int count, In records, Out signals, const Layer& sums) {
  const VectorOps& ops = BestVectorOps();
  ops.mask_rows(records, count, layer.outputs, signals);
  if (!layer.gains) return;
  ops.normalise_back(layer.norm(Activation::kRelu), count, records, nullptr, signals, sums.gains,
                     sums.shifts);
}

}  // namespace

void Encoder::Start(const PatchIndex& index, const Layers& layers) {
  index_ = &index, layers_ = layers;
  for (auto* each : {&records_, &cotangents_[0], &cotangents_[1]}) each->resize(layers.size() - 1);
}

int Encoder::CountPatches(size_t layer) const {
  return selection_->parts[layer].size() / index_->parts_of_patch(layer);
}

Out Encoder::RecordsOf(size_t layer) {
  if (layer == records_.size()) return last_records_;
  return {records_[layer].data(), layers_[layer].record_stride()};
}

Out Encoder::CotangentsOf(size_t layer, int half) {
  if (layer == records_.size()) return last_cotangents_;
  return {cotangents_[half][layer].data(), StrideFor(layers_[layer].outputs)};
}

void Encoder::Forward(ThreadPool& pool, const PatchSelection& selection, Out records) {
  selection_ = &selection, last_records_ = records;
  for (size_t l = 0; l < selection.parts.size(); ++l) {
    const int count = CountPatches(l);
    if (l < records_.size()) records_[l].Reserve(int64_t{count} * layers_[l].record_stride());
    pool.Run((count + kPatches - 1) / kPatches, [&](int job) {
      Convolve(l, job * kPatches, std::min(kPatches, count - job * kPatches));
    });
  }
  if (selection.places.empty()) return;
  const Layer& dense = layers_.back();
  pool.Run((dense.outputs + kColumns - 1) / kColumns, [&](int job) {
    AddPlaces(job * kColumns, std::min(kColumns, dense.outputs - job * kColumns), records);
  });
  if (dense.gains) ops_.normalise(dense.norm(Activation::kRelu), selection.images, records);
}

// A row for each patch, in the order of the weights.
In Encoder::GatherPatches(size_t layer, int first, int count) {
  const int each = index_->parts_of_patch(layer), size = layers_[layer].inputs;
  const int32_t* parts = &selection_->parts[layer][int64_t{first} * each];
  const Out rows = Reserve(workspace.gathered, count, InLines(size));
  if (layer > 0) {
    const int channels = layers_[layer - 1].outputs;
    for (int i = 0; i < count; ++i, parts += each) {
      ops_.gather_rows(RecordsOf(layer - 1), parts, each, channels, {rows.From(i).data, channels});
    }
    return rows;
  }
  const int span = index_->span(0), side = index_->cell_side(), run = index_->cell_row_size();
  for (int i = 0; i < count; ++i, parts += span * span) {
    float* next = rows.From(i).data;
    for (int y = 0; y < span; ++y) {
      for (int line = 0; line < side; ++line) {
        for (int x = 0; x < span; ++x) {
          const int64_t cell = parts[y * span + x];
          const float* values = &selection_->cells[(cell * side + line) * run];
          if (run == 1) {
            *next++ = *values;
          } else {
            next = std::copy_n(values, run, next);
          }
        }
      }
    }
  }
  return rows;
}

void Encoder::Convolve(size_t l, int first, int count) {
  const Layer& layer = layers_[l];
  const Out out = RecordsOf(l).From(first);
  const auto multiply = l == records_.size() ? ops_.multiply_non_zeros : ops_.multiply;
  multiply(AsIs(GatherPatches(l, first, count)), {count,
                                                  layer.inputs,
                                                  layer.outputs,
                                                  {layer.weights, layer.outputs},
                                                  {layer.biases, 0},
                                                  out,
                                                  BeforeNorm(layer)});
  if (layer.gains) ops_.normalise(layer.norm(Activation::kRelu), count, out);
}

// The activations of the place's commonest patch, and how each of the others differs from them.
In Encoder::GatherPlace(const PatchSelection::Place& place) {
  const size_t top = layers_.size() - 2;
  const int channels = layers_[top].outputs, count = place.patches.size();
  const Out rows = Reserve(workspace.gathered, count, channels);
  ops_.gather_rows(RecordsOf(top), place.patches.data(), count, channels, rows);
  float* negated = workspace.signals.Reserve(channels);
  for (int k = 0; k < channels; ++k) negated[k] = -rows.data[k];
  ops_.scatter_rows({negated, 0}, nullptr, nullptr, count - 1, channels, rows.From(1));
  return rows;
}

// An image's sum is that of the commonest patches, corrected wherever it has another.
void Encoder::AddPlaces(int column, int width, Out records) {
  const Layer& dense = layers_.back();
  const int channels = layers_[layers_.size() - 2].outputs;
  const Out sums = records.From(0, column);
  for (int i = 0; i < selection_->images; ++i) std::fill_n(sums.From(i).data, width, 0.0f);
  float common[kColumns];
  std::copy_n(dense.biases + column, width, common);
  In weights = {dense.weights + column, dense.outputs};
  for (const PatchSelection::Place& place : selection_->places) {
    const int count = place.patches.size();
    const Out products = Reserve(workspace.products, count, width);
    ops_.multiply(AsIs(GatherPlace(place)), {count, channels, width, weights, {}, products});
    ops_.add_rows(products, 1, width, common);
    ops_.scatter_rows(products, place.choices.data(), place.images.data(), place.images.size(),
                      width, sums);
    weights = weights.From(channels);
  }
  ops_.scatter_rows({common, 0}, nullptr, nullptr, selection_->images, width, sums);
  if (!dense.gains) ops_.rectify_rows(selection_->images, width, sums);
}

void Encoder::Backward(ThreadPool& pool, Out cotangents, const Layers& sums) {
  last_cotangents_ = cotangents;
  if (!selection_->places.empty()) PlacesBack(pool, sums.back());
  const size_t depth = selection_->parts.size();
  second_sums_.Allocate({sums.begin(), sums.begin() + depth});
  for (size_t l = depth; l-- > 0;) {
    const Layer halves[] = {sums[l], second_sums_.layers()[l]};
    pool.Run(2, [&](int half) { ConvolveBack(l, half, halves[half]); });
    MoveSums(halves[1], halves[0]);
  }
}

void Encoder::PlacesBack(ThreadPool& pool, const Layer& sums) {
  PassActivationBack(layers_.back(), selection_->images, last_records_, last_cotangents_, sums);
  std::vector<float> total(sums.outputs);
  ops_.add_rows(last_cotangents_, selection_->images, sums.outputs, total.data());
  ops_.add_rows({total.data(), 0}, 1, sums.outputs, sums.biases);
  pool.Run(2, [&](int half) { HalfOfPlacesBack(half, total.data(), sums); });
}

// `total` is the sum of the images' signals.
void Encoder::HalfOfPlacesBack(int half, const float* total, const Layer& sums) {
  const size_t top = layers_.size() - 2, places = selection_->places.size();
  const int channels = layers_[top].outputs, width = sums.outputs;
  const Out of_patches = Zeros(cotangents_[half][top], CountPatches(top), channels);
  for (size_t p = places * half / 2; p < places * (half + 1) / 2; ++p) {
    const PatchSelection::Place& place = selection_->places[p];
    const int count = place.patches.size();
    // Equal patches at one place have equal Jacobians, so their signals add up.
    const Out summed = Zeros(workspace.products, count, width);
    std::copy_n(total, width, summed.data);
    ops_.scatter_rows(last_cotangents_, place.images.data(), place.choices.data(),
                      place.images.size(), width, summed);
    const Out weights = Out{sums.weights, width}.From(p * channels);
    ops_.multiply(Transposed(GatherPlace(place)),
                  Accumulation(channels, count, width, summed, weights));

    const In turned =
        TransposeWeights(layers_.back(), p * channels, channels, workspace.transposed);
    const Out back = Reserve(workspace.gathered, count, channels);
    ops_.multiply(AsIs(summed), {count, width, channels, turned, {}, back});
    float* others = workspace.signals.Zeros(channels);
    ops_.add_rows(back.From(1), count - 1, channels, others);
    for (int k = 0; k < channels; ++k) back.data[k] -= others[k];
    ops_.scatter_rows(back, nullptr, place.patches.data(), count, channels, of_patches);
  }
}

void Encoder::ConvolveBack(size_t l, int half, const Layer& sums) {
  const Layer& layer = layers_[l];
  const int64_t patches = CountPatches(l), parts = index_->parts_of_patch(l);
  const int width = layer.outputs, channels = l > 0 ? layers_[l - 1].outputs : 0;
  const bool is_dense = l == records_.size();
  In turned = {};
  Out earlier = {};
  if (l > 0) {
    turned = TransposeWeights(layer, 0, layer.inputs, workspace.transposed);
    earlier = Zeros(cotangents_[half][l - 1], CountPatches(l - 1), channels);
  }
  const int end = patches * (half + 1) / 2;
  for (int first = patches * half / 2; first < end; first += kPatches) {
    const int count = std::min(kPatches, end - first);
    const Out signals = CotangentsOf(l, 0).From(first);
    if (!is_dense) {
      ops_.scatter_rows(CotangentsOf(l, 1).From(first), nullptr, nullptr, count, width, signals);
    }
    PassActivationBack(layer, count, RecordsOf(l).From(first), signals, sums);
    ops_.add_rows(signals, count, width, sums.biases);
    (is_dense ? ops_.multiply_non_zeros : ops_.multiply)(
        Transposed(GatherPatches(l, first, count)),
        Accumulation(layer.inputs, count, width, signals, {sums.weights, width}));
    if (l == 0) continue;
    const Out back = {workspace.gathered.data(), layer.inputs};
    (is_dense && !layer.gains ? ops_.multiply_non_zeros : ops_.multiply)(
        AsIs(signals), {count, width, layer.inputs, turned, {}, back});
    ops_.scatter_rows({back.data, channels}, nullptr, &selection_->parts[l][first * parts],
                      count * parts, channels, earlier);
  }
}

}  // namespace ecppo::torso
