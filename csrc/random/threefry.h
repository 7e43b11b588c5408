// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), counted as JAX counts it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ecppo {

// For each of `key_count` pairs of words, hashes the `count` counters from firsts[key] on, or from
// 0 if that is null. Writes each hash's two words if `pairs`, and else their exclusive or.
inline void Threefry(const uint32_t* keys, const uint32_t* firsts, int64_t key_count, int64_t count,
                     bool pairs, uint32_t* out) {
  using Words = uint32_t __attribute__((vector_size(16)));
  constexpr int kVectors = 4, kAtOnce = 4 * kVectors;
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  int64_t key = 0, number = 0;
  for (int64_t left = key_count * count; left > 0; left -= kAtOnce) {
    const int size = std::min<int64_t>(left, kAtOnce);
    uint32_t words[4][kAtOnce] = {};  // Both halves of the key, and then of the counter.
    for (int i = 0; i < size; ++i) {
      const uint64_t counter = number + (firsts ? firsts[key] : 0);
      words[0][i] = keys[2 * key], words[1][i] = keys[2 * key + 1];
      words[2][i] = counter >> 32, words[3][i] = counter;
      if (++number == count) number = 0, ++key;
    }
    Words schedule[3][kVectors], x[kVectors], y[kVectors];
    __builtin_memcpy(schedule, words, 2 * sizeof x);
    __builtin_memcpy(x, words[2], sizeof x);
    __builtin_memcpy(y, words[3], sizeof y);
    for (int v = 0; v < kVectors; ++v) {
      schedule[2][v] = schedule[0][v] ^ schedule[1][v] ^ 0x1BD11BDAu;
    }
#pragma GCC unroll 21
    for (uint32_t round = 0; round <= 20; ++round) {
      const uint32_t injection = round / 4, by = kRotations[round % 8];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if (round % 4 == 0) {
          x[v] += schedule[injection % 3][v];
          y[v] += schedule[(injection + 1) % 3][v] + injection;
        }
        if (round == 20) continue;
        x[v] += y[v];
        y[v] = (y[v] << by | y[v] >> (32 - by)) ^ x[v];
      }
    }
    __builtin_memcpy(words[2], x, sizeof x);
    __builtin_memcpy(words[3], y, sizeof y);
    for (int i = 0; i < size; ++i) {
      *out++ = pairs ? words[2][i] : words[2][i] ^ words[3][i];
      if (pairs) *out++ = words[3][i];
    }
  }
}

}  // namespace ecppo
