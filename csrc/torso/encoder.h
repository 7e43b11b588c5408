// Convolutions and then a dense layer, each with ReLU, over a selection's distinct patches.
// Its specification is ecppo/networks/convolutional.py.
#pragma once

#include <vector>

#include "network/layer.h"
#include "network/scratch.h"
#include "network/thread_pool.h"
#include "torso/patches.h"

namespace ecppo::torso {

// A convolution's weights are [size · size · channels, outputs]. For a selection without places,
// the dense layer is one more convolution, whose patches are the images. It keeps its memory
// between uses.
class Encoder {
 public:
  void Start(const PatchIndex& index, const Layers& layers);
  // Writes a record of the last layer for each of the selection's images.
  void Forward(ThreadPool& pool, const PatchSelection& selection, Out records);
  // Adds the gradient of the latest Forward to `sums`. It overwrites the images' `cotangents`.
  void Backward(ThreadPool& pool, Out cotangents, const Layers& sums);

 private:
  int CountPatches(size_t layer) const;
  Out RecordsOf(size_t layer);
  Out CotangentsOf(size_t layer, int half);
  In GatherPatches(size_t layer, int first, int count);
  In GatherPlace(const PatchSelection::Place& place);
  void Convolve(size_t layer, int first, int count);
  void AddPlaces(int column, int width, Out records);
  void PlacesBack(ThreadPool& pool, const Layer& sums);
  void HalfOfPlacesBack(int half, const float* total, const Layer& sums);
  void ConvolveBack(size_t layer, int half, const Layer& sums);

  const VectorOps& ops_ = BestVectorOps();
  const PatchIndex* index_;
  const PatchSelection* selection_;
  Layers layers_;
  Out last_records_, last_cotangents_;
  std::vector<Scratch> records_;  // Of each convolution's patches.
  // Each half of a backward pass has its own, and the first then takes in the second.
  std::vector<Scratch> cotangents_[2];
  ZeroLayers second_sums_;
};

}  // namespace ecppo::torso
