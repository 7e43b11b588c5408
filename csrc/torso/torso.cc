#include "torso/torso.h"

#include <algorithm>

#include "network/matrices.h"

namespace ecppo::torso {
namespace {

GruLayers LastTwo(const Layers& layers) { return {layers.end()[-2], layers.back()}; }

}  // namespace

void Torso::Start(const Problem& problem) {
  problem_ = &problem;
  if (problem.has_encoder()) {
    index_.Build(problem.images, problem.windows);
    const auto first = problem.layers.begin();
    encoder_.Start(index_, {first, first + problem.windows.size() + 1});
  }
  const size_t width = problem.others.stride;
  starts_.assign(problem.rows + 1, 0);
  for (int row = 0; row < problem.rows && width > 0; ++row) {
    if (others_.size() < starts_[row] + width) others_.resize(2 * (starts_[row] + width));
    const float* values = problem.others.From(row).data;
    Entry* end = BestVectorOps().list_non_zeros(values, width, &others_[starts_[row]]);
    starts_[row + 1] = end - others_.data();
  }
}

std::vector<bool> Torso::FeaturesThatOccur() const {
  std::vector<char> occurs(problem_->features(), true);
  char* others = occurs.data() + problem_->encoded_size();
  std::fill_n(others, problem_->others.stride, false);
  for (int64_t n = 0; n < starts_.back(); ++n) others[others_[n].index] = true;
  return {occurs.begin(), occurs.end()};
}

// Returns the row of each slot.
std::vector<int32_t> Torso::LayOutSequences(const std::vector<int32_t>& copies,
                                            Batch& batch) const {
  const Episodes& episodes = problem_->episodes;
  const size_t halves = std::min<size_t>(copies.size(), 2);
  std::vector<int32_t> rows;
  batch.halves.resize(halves);
  for (size_t half = 0; half < halves; ++half) {
    Sequences& own = batch.halves[half];
    own.first_slot = rows.size();
    own.copies.assign(copies.begin() + copies.size() * half / halves,
                      copies.begin() + copies.size() * (half + 1) / halves);
    for (int step = 0; step < episodes.steps; ++step) {
      for (const int32_t copy : own.copies) rows.push_back(step * episodes.copies + copy);
    }
  }
  return rows;
}

Out Torso::RecordsOf(Batch& batch) const {
  const Layer& dense = problem_->layers[problem_->windows.size()];
  return Reserve(batch.of_images, batch.patches.images, dense.record_size());
}

void Torso::Select(const std::vector<int32_t>& rows, const std::vector<int32_t>& copies,
                   Batch& batch, Selection& features) {
  const Problem& problem = *problem_;
  const int encoded = problem.encoded_size(), others = problem.others.stride;
  const std::vector<int32_t> own = problem.has_memory() ? LayOutSequences(copies, batch) : rows;
  if (problem.has_encoder()) index_.Select(own.data(), own.size(), batch.patches);
  batch.slots_are_images = problem.features() == encoded;

  std::vector<SparseRow> stored(batch.slots_are_images ? batch.patches.images : own.size());
  const int64_t slots = stored.size();
  for (int64_t slot = 0; slot < slots && others > 0; ++slot) {
    stored[slot] = {others_.data() + starts_[own[slot]], others_.data() + starts_[own[slot] + 1]};
  }
  features.AssignEach(std::move(stored), encoded, others);
  features.in_order = false;
  if (batch.slots_are_images) features.slot_of_row = batch.patches.image_of_row;
  if (problem.has_encoder()) {
    const Out values =
        batch.slots_are_images ? RecordsOf(batch) : Reserve(batch.of_slots, slots, encoded);
    features.computed.push_back({0, encoded, values, true});
  }
  if (!problem.has_memory()) return;

  const int size = problem.memory_size(), all_copies = problem.episodes.copies;
  features.computed.push_back(
      {encoded + others, size, Reserve(batch.memories, slots, size), false});
  std::vector<int32_t> firsts(all_copies), strides(all_copies);
  for (const auto& [first_slot, copies] : batch.halves) {
    for (size_t n = 0; n < copies.size(); ++n) {
      firsts[copies[n]] = first_slot + n, strides[copies[n]] = copies.size();
    }
  }
  features.slot_of_row.resize(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const int32_t step = rows[i] / all_copies, copy = rows[i] % all_copies;
    features.slot_of_row[i] = firsts[copy] + step * strides[copy];
  }
}

void Torso::Forward(ThreadPool& pool, Batch& batch, const Selection& features) {
  const Problem& problem = *problem_;
  batch_ = &batch, slots_ = features.distinct.size();
  if (const int width = problem.encoded_size()) {
    encoder_.Forward(pool, batch.patches, RecordsOf(batch));
    if (!batch.slots_are_images) {
      BestVectorOps().gather_rows(RecordsOf(batch), batch.patches.image_of_row.data(), slots_,
                                  width, Reserve(batch.of_slots, slots_, width));
    }
  }
  if (!problem.has_memory()) return;
  read_by_memory_ = features;
  read_by_memory_.computed.pop_back();
  const Out memories = Reserve(batch.memories, slots_, problem.memory_size());
  pool.Run(batch.halves.size(), [&](int half) {
    grus_[half].Forward(LastTwo(problem.layers), problem.episodes, read_by_memory_,
                        batch.halves[half], memories);
  });
}

Out Torso::StartCotangents() {
  const int width = problem_->encoded_size() + problem_->memory_size();
  return cotangents_ = Zeros(cotangent_memory_, slots_, width);
}

void Torso::Backward(ThreadPool& pool, const Layers& sums) {
  const Problem& problem = *problem_;
  const int width = problem.encoded_size();
  if (problem.has_memory()) {
    second_sums_.Allocate({sums.end() - 2, sums.end()});
    const GruLayers halves[] = {LastTwo(sums), LastTwo(second_sums_.layers())};
    pool.Run(batch_->halves.size(), [&](int half) {
      grus_[half].Backward(cotangents_.From(0, width), halves[half], cotangents_);
    });
    MoveSums(halves[1].reading, halves[0].reading);
    MoveSums(halves[1].recurrent, halves[0].recurrent);
  }
  if (!problem.has_encoder()) return;
  Out of_images = cotangents_;
  if (!batch_->slots_are_images) {
    of_images = Zeros(image_cotangents_, batch_->patches.images, width);
    BestVectorOps().scatter_rows(cotangents_, nullptr, batch_->patches.image_of_row.data(), slots_,
                                 width, of_images);
  }
  const Layers of_encoder(sums.begin(), sums.begin() + problem.windows.size() + 1);
  encoder_.Backward(pool, of_images, of_encoder);
}

}  // namespace ecppo::torso
