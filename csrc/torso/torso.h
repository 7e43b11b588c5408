// What several networks share: an encoder of images, a memory, or both.
// Its specification is ecppo/networks/torso.py.
//
// The features that it gives are the encoded image, the observation's other numbers as they are,
// and the memory, side by side. The memory reads the first two.
#pragma once

#include <cstdint>
#include <vector>

#include "network/layer.h"
#include "network/row_store.h"
#include "network/thread_pool.h"
#include "torso/encoder.h"
#include "torso/gru.h"
#include "torso/patches.h"

namespace ecppo::torso {

// Row t · copies + n of the observations is step t of copy n.
struct Problem {
  int rows;
  std::vector<Window> windows;  // None without an encoder.
  Images images;
  In others;          // The stride is also their number.
  Episodes episodes;  // Without a memory, `memories` is null.
  Layers layers;      // The encoder's, and then the two of a GRU.

  bool has_encoder() const { return !windows.empty(); }
  bool has_memory() const { return episodes.memories != nullptr; }
  int encoded_size() const { return has_encoder() ? layers[windows.size()].outputs : 0; }
  int memory_size() const { return has_memory() ? layers.back().inputs : 0; }
  int features() const { return encoded_size() + others.stride + memory_size(); }
};

// What a batch of features is made of. Those of its Selection point into it.
struct Batch {
  PatchSelection patches;
  bool slots_are_images;
  std::vector<Sequences> halves;
  Scratch of_images, of_slots, memories;
};

// It keeps its memory between uses.
class Torso {
 public:
  // `problem` must outlive the calls that follow.
  void Start(const Problem& problem);
  // Which features are not zero in some observation.
  std::vector<bool> FeaturesThatOccur() const;

  // Lays out the features of `rows`, whatever the weights. With a memory, those are among the steps
  // of `copies`, which are distinct.
  void Select(const std::vector<int32_t>& rows, const std::vector<int32_t>& copies, Batch& batch,
              Selection& features);
  void Forward(ThreadPool& pool, Batch& batch, const Selection& features);
  // Zeros for the latest Forward's computed features, as InputLayer adds to them.
  Out StartCotangents();
  // Adds the gradient of sum(those cotangents · features).
  void Backward(ThreadPool& pool, const Layers& sums);

 private:
  std::vector<int32_t> LayOutSequences(const std::vector<int32_t>& copies, Batch& batch) const;
  Out RecordsOf(Batch& batch) const;

  const Problem* problem_;
  PatchIndex index_;
  std::vector<Entry> others_;
  std::vector<int64_t> starts_;  // Of each row among `others_`, and then their end.
  Encoder encoder_;
  Gru grus_[2];
  Batch* batch_;
  Selection read_by_memory_;
  int slots_;
  Out cotangents_;
  Scratch cotangent_memory_, image_cotangents_;
  ZeroLayers second_sums_;
};

}  // namespace ecppo::torso
