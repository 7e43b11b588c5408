#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace ecppo {

// Memory that starts on a cache line, since a vector load across two lines costs double.
class Scratch {
 public:
  float* Reserve(size_t floats) {
    if (lines_.size() * 16 < floats) lines_.resize((floats + 15) / 16);
    return data();
  }
  float* Zeros(size_t floats) {
    std::fill_n(Reserve(floats), floats, 0.0f);
    return data();
  }
  float* data() { return reinterpret_cast<float*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

}  // namespace ecppo
