// A GRU's gates over a vector width, for vector_ops.cc alone. See vector.h on linkage.
#pragma once

#include "network/vector.h"
#include "network/vector_ops.h"

namespace ecppo {
namespace {

// Each function is a long chain of dependent operations, and only short loops overlap those.
void GruStep(int count, int size, In echoes, Out records, Out memories) {
  for (int i = 0; i < count; ++i) {
    float* gates = records.From(i).data;
    for (int k = 0; k < 2 * size; k += kLanes) {
      Store(gates + k, Sigmoid(Load(gates + k) + Load(echoes.From(i, k).data)));
    }
  }
  for (int i = 0; i < count; ++i) {
    for (int k = 0; k < size; k += kLanes) {
      const auto part = [&](GruPart which) { return records.From(i, which * size + k).data; };
      const Vec echo = Load(echoes.From(i, kNew * size + k).data);
      const Vec fresh = Tanh(Load(part(kNew)) + Load(part(kRead)) * echo);
      Store(part(kNew), fresh);
      Store(part(kNewEcho), echo);
      Store(memories.From(i, k).data, fresh + Load(part(kKeep)) * (Load(part(kEarlier)) - fresh));
    }
  }
}

void GruStepBack(int count, int size, In given, Out records, Out carried) {
  for (int i = 0; i < count; ++i) {
    for (int k = 0; k < size; k += kLanes) {
      const auto part = [&](GruPart which) { return records.From(i, which * size + k).data; };
      const Vec keep = Load(part(kKeep)), read = Load(part(kRead)), fresh = Load(part(kNew));
      const Vec signal = Load(given.From(i, k).data) + Load(carried.From(i, k).data);
      const Vec to_fresh = signal * (1.0f - keep), to_sum = to_fresh * (1.0f - fresh * fresh);
      Store(part(kKeep), to_fresh * keep * (Load(part(kEarlier)) - fresh));
      Store(part(kRead), to_sum * read * (1.0f - read) * Load(part(kNewEcho)));
      Store(part(kNew), to_sum);
      Store(part(kNewEcho), to_sum * read);
      Store(carried.From(i, k).data, signal * keep);
    }
  }
}

}  // namespace
}  // namespace ecppo
