// A torso's problem from a call's buffers, with every size checked.
// ecppo/kernels/torso.py gives the names.
#pragma once

#include <string>

#include "network/named.h"
#include "torso/torso.h"

namespace ecppo::torso {

// The layers are name/0/kernel, name/0/bias and so on.
template <class Buffers>
Layers ReadLayers(Buffers& buffers, const std::string& name) {
  Layers layers;
  for (std::string at;
       buffers.Has((at = name + "/" + std::to_string(layers.size())) + "/kernel");) {
    const auto weights = buffers.template Get<ffi::F32>(at + "/kernel", {kAnySize, kAnySize});
    const int inputs = weights.dimensions()[0], outputs = weights.dimensions()[1];
    ECPPO_NEED(weights.element_count() > 0 && outputs % kWidthMultiple == 0);
    const auto row = [&](const char* leaf) {
      return buffers.Has(at + leaf) ? buffers.Floats(at + leaf, {outputs}) : nullptr;
    };
    layers.push_back({weights.typed_data(), row("/bias"), inputs, outputs, outputs, row("/gain"),
                      row("/shift")});
    ECPPO_NEED(!layers.back().gains == !layers.back().shifts);
  }
  return layers;
}

Problem ReadProblem(Inputs& inputs, Layers layers);

}  // namespace ecppo::torso
