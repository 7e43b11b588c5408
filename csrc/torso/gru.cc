#include "torso/gru.h"

#include <algorithm>

#include "network/matrices.h"

namespace ecppo::torso {
namespace {

// Only the recurrence goes step by step. All else takes so many rows at once, while they are
// cached.
constexpr int kRowsAtOnce = 64;

}  // namespace

Out Gru::RecordsAt(int step) {
  return Out{records_.data(), StrideFor(kGruParts * size())}.From(int64_t{step} * count());
}

bool Gru::EndsAt(int step, int sequence) const {
  return episodes_.ends[int64_t{step} * episodes_.copies + sequences_->copies[sequence]];
}

// Calls body(block, its records).
template <class Body>
void Gru::ForEachBlock(int first_step, int end_step, Body body) {
  for (int row = first_step * count(), end = end_step * count(); row < end; row += kBlock) {
    const Block block = {*inputs_, sequences_->first_slot + row, std::min(kBlock, end - row)};
    body(block, RecordsAt(0).From(row));
  }
}

void Gru::Forward(const GruLayers& layers, const Episodes& episodes, const Selection& inputs,
                  const Sequences& sequences, Out memories) {
  layers_ = layers, episodes_ = episodes, inputs_ = &inputs, sequences_ = &sequences;
  const int width = size(), rows = count(), stretch = std::max(kRowsAtOnce / rows, 1);
  Reserve(records_, int64_t{episodes.steps} * rows, kGruParts * width);
  const Out echoes = Reserve(echoes_, rows, 3 * width);
  for (int step = 0; step < episodes.steps; ++step) {
    if (step % stretch == 0) {
      ForEachBlock(step, std::min(step + stretch, episodes.steps), [&](Block block, Out records) {
        InputLayer::Forward(layers.reading, block, Activation::kIdentity, records);
      });
    }
    const Out earlier = RecordsAt(step).From(0, kEarlier * width);
    const Out out = memories.From(sequences.first_slot + int64_t{step} * rows);
    if (step == 0) {
      ops_.gather_rows({episodes.memories, width}, sequences.copies.data(), rows, width, earlier);
    }
    for (int n = 0; n < rows && step > 0; ++n) {
      std::copy_n(out.From(n - rows).data, width, earlier.From(n).data);
      if (EndsAt(step - 1, n)) std::fill_n(earlier.From(n).data, width, 0.0f);
    }
    ops_.multiply(AsIs(earlier),
                  {rows, width, 3 * width, {layers.recurrent.weights, 3 * width}, {}, echoes});
    ops_.gru_step(rows, width, echoes, RecordsAt(step), out);
  }
}

void Gru::Backward(In cotangents, const GruLayers& sums, Out input_cotangents) {
  const int width = size(), rows = count(), stretch = std::max(kRowsAtOnce / rows, 1);
  const In turned = TransposeWeights(layers_.recurrent, 0, width, transposed_);
  const Out carried = Zeros(echoes_, rows, width);
  // Calls body(first of the recurrent layer's outputs, their number, their signals).
  const auto for_echoes = [width](In records, auto body) {
    body(0, 2 * width, records);
    body(kNew * width, width, records.From(0, kNewEcho * width));
  };
  reading_.StartSums(layers_.reading, sums.reading, input_cotangents);
  for (int step = episodes_.steps; step-- > 0;) {
    for (int n = 0; n < rows; ++n) {
      if (EndsAt(step, n)) std::fill_n(carried.From(n).data, width, 0.0f);
    }
    const In given = cotangents.From(sequences_->first_slot + int64_t{step} * rows);
    ops_.gru_step_back(rows, width, given, RecordsAt(step), carried);
    for_echoes(RecordsAt(step), [&](int first, int outputs, In signals) {
      ops_.multiply(AsIs(signals), Accumulation(rows, outputs, width, turned.From(first), carried));
    });
    if (step % stretch != 0) continue;
    ForEachBlock(step, std::min(step + stretch, episodes_.steps), [&](Block block, In records) {
      ops_.add_rows(records, block.count, 3 * width, sums.reading.biases);
      reading_.Backward(block, nullptr, block.count, records, false, false);
      for_echoes(records, [&](int first, int outputs, In signals) {
        const Out weights = {sums.recurrent.weights + first, 3 * width};
        ops_.multiply(Transposed(records.From(0, kEarlier * width)),
                      Accumulation(width, block.count, outputs, signals, weights));
      });
    });
  }
  reading_.FinishSums();
}

}  // namespace ecppo::torso
