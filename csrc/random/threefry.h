// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), counted as JAX counts it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "network/vector_ops.h"

namespace ecppo {

// For each of `key_count` pairs of words, hashes the `count` counters from firsts[key] on, or from
// 0 if that is null. Writes each hash's two words if `pairs`, and else their exclusive or.
inline void Threefry(const uint32_t* keys, const uint32_t* firsts, int64_t key_count, int64_t count,
                     bool pairs, uint32_t* out) {
  const auto hash = BestVectorOps().threefry;
  Hashes hashes = {};
  auto& [first, second] = hashes.words;
  int64_t key = 0, number = 0;
  for (int64_t left = key_count * count; left > 0; left -= kHashesAtOnce) {
    const int size = std::min<int64_t>(left, kHashesAtOnce);
    const auto fill = [&](int i, int64_t own_number) {
      const uint64_t counter = own_number + (firsts ? firsts[key] : 0);
      hashes.key[0][i] = keys[2 * key], hashes.key[1][i] = keys[2 * key + 1];
      hashes.words[0][i] = counter >> 32, hashes.words[1][i] = counter;
    };
    if (number + kHashesAtOnce < count) {  // With one key throughout, this is a few vector stores.
      for (int i = 0; i < kHashesAtOnce; ++i) fill(i, number + i);
      number += kHashesAtOnce;
    } else {
      for (int i = 0; i < size; ++i) {
        fill(i, number);
        if (++number == count) number = 0, ++key;
      }
    }
    hash(hashes);
    for (int i = 0; i < size; ++i) {
      *out++ = pairs ? first[i] : first[i] ^ second[i];
      if (pairs) *out++ = second[i];
    }
  }
}

}  // namespace ecppo
