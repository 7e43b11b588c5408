// A stable argsort for uniformly random keys, which is how a permutation is drawn.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace ecppo {

// A counting sort on the keys' leading part leaves about one key per bucket, and an insertion sort
// finishes in expected linear time. Other keys sort correctly too, but slowly.
inline void ArgsortRandomKeys(const uint32_t* keys, int32_t count, int32_t* order) {
  const auto bucket = [=](int32_t i) { return uint64_t{keys[i]} * count >> 32; };
  std::vector<int32_t> starts(count + 1);
  for (int32_t i = 0; i < count; ++i) ++starts[bucket(i) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int32_t i = 0; i < count; ++i) order[starts[bucket(i)]++] = i;
  for (int32_t i = 1; i < count; ++i) {
    const int32_t moving = order[i];
    int32_t to = i;
    for (; to > 0 && keys[order[to - 1]] > keys[moving]; --to) order[to] = order[to - 1];
    order[to] = moving;
  }
}

}  // namespace ecppo
