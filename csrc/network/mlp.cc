#include "network/mlp.h"

#include <algorithm>
#include <vector>

#include "network/thread_pool.h"

namespace ecppo {
namespace {

// Less work than this is over before a helper has woken.
constexpr int64_t kRowsPerHelper = 2048;

int HelpersFor(int64_t rows, int64_t tasks) {
  return static_cast<int>(std::min(rows / kRowsPerHelper, tasks - 1));
}

Block BlockAt(const Selection& batch, int first) {
  return {batch, first, std::min<int>(kBlock, batch.distinct.size() - first)};
}

int64_t SavedOffset(const Mlp& mlp, const Selection& batch, int64_t member, int first) {
  return (member * batch.slot_of_row.size() + first) * mlp.hidden_size();
}

}  // namespace

void Forward(const Mlp& mlp, const Selection& batch, float* outputs, float* saved) {
  thread_local Scratch memory;
  const int64_t rows = batch.slot_of_row.size(), slots = batch.distinct.size();
  const int64_t width = mlp.outputs(), blocks = (slots + kBlock - 1) / kBlock;
  float* results = batch.in_order ? outputs : memory.Reserve(mlp.members * slots * width);
  ThreadPool(HelpersFor(mlp.members * slots, mlp.members * blocks))
      .Run(mlp.members * blocks, [&](int task) {
        const int member = task / blocks;
        const Block block = BlockAt(batch, task % blocks * kBlock);
        Pass& pass = Pass::OfThisThread();
        pass.Start(mlp, member);
        const float* transposed =
            pass.Forward(block, saved ? saved + SavedOffset(mlp, batch, member, block.first)
                                      : pass.TemporaryHidden());
        float* out = results + (member * slots + block.first) * width;
        for (int64_t j = 0; j < width; ++j) {
          for (int i = 0; i < block.count; ++i)
            out[i * width + j] = transposed[j * kOutputStride + i];
        }
      });
  for (int64_t member = 0; member < mlp.members && results != outputs; ++member) {
    for (int64_t j = 0; j < width; ++j) {
      for (int64_t row = 0; row < rows; ++row) {
        outputs[(member * rows + row) * width + j] =
            results[(member * slots + batch.slot_of_row[row]) * width + j];
      }
    }
  }
}

void Backward(const Mlp& mlp, const Selection& batch, const float* saved, const float* cotangents,
              const Mlp& sums, float* input_cotangents) {
  const int64_t rows = batch.slot_of_row.size(), slots = batch.distinct.size();
  const int64_t width = mlp.outputs();
  const std::vector<float> repeats = cotangents ? std::vector<float>() : batch.Repeats();
  ThreadPool(HelpersFor(mlp.members * slots, mlp.members)).Run(mlp.members, [&](int member) {
    for (const Layer& layer : sums.layers) {
      for (const Array& array : layer.OfMember(member).arrays()) {
        std::fill_n(array.data, array.size, 0.0f);
      }
    }
    Out by_inputs = {};
    if (input_cotangents) {
      by_inputs = Out{input_cotangents, mlp.layers.front().inputs}.From(member * rows);
      std::fill_n(by_inputs.data, rows * by_inputs.stride, 0.0f);
    }
    // Equal rows have equal Jacobians, so their cotangents add up.
    thread_local Scratch memory;
    float* of_slots = memory.Zeros(width * slots);
    for (int64_t j = 0; j < width && cotangents; ++j) {
      for (int64_t row = 0; row < rows; ++row) {
        of_slots[j * slots + batch.slot_of_row[row]] +=
            cotangents[(member * rows + row) * width + j];
      }
    }
    Pass& pass = Pass::OfThisThread();
    pass.Start(mlp, member);
    pass.StartSums(sums.layers, member, by_inputs);
    for (int first = 0; first < slots; first += kBlock) {
      const Block block = BlockAt(batch, first);
      const float* hidden = saved + SavedOffset(mlp, batch, member, first);
      if (!cotangents) {
        pass.AddSquaredGradients(block, hidden, &repeats[first]);
        continue;
      }
      float* of_block = pass.Cotangents();
      for (int64_t j = 0; j < width; ++j) {
        std::copy_n(of_slots + j * slots + first, block.count, of_block + j * kOutputStride);
      }
      pass.AddGradient(block, hidden);
    }
    pass.FinishSums();
  });
}

}  // namespace ecppo
