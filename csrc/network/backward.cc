#include <utility>

#include "network/mlp.h"
#include "network/tiles.h"

namespace ecppo {
namespace {

// Transposes a 64 x 64 matrix of bits by swapping ever smaller off-diagonal blocks.
template <int kSize = kTile / 2>
void TransposeBits(uint64_t* words) {
  constexpr uint64_t kLowBlocks = ~uint64_t{0} / ((uint64_t{1} << kSize) + 1);
  for (int block = 0; block < kTile; block += 2 * kSize) {
    for (int i = block; i < block + kSize; ++i) {
      const uint64_t difference = ((words[i] >> kSize) ^ words[i + kSize]) & kLowBlocks;
      words[i] ^= difference << kSize;
      words[i + kSize] ^= difference;
    }
  }
  if constexpr (kSize > 1) TransposeBits<kSize / 2>(words);
}

// Each tile's inputs by column, so that a row of the first layer's gradient is read and written
// once per tile and not once per non-zero. All members share them.
class InputColumns {
 public:
  void Assign(const Selection& batch, int features, bool squared) {
    size_t size = 0;
    for (const SparseRow& row : batch.distinct) size += row.end - row.begin;
    if (entries_.size() < size) entries_.resize(size);
    cursors_.assign(features, 0);
    used_.resize(features + 1);
    columns_.clear();
    tile_starts_.assign(1, 0);
    Entry* free = entries_.data();
    for (size_t first = 0; first < batch.distinct.size(); first += kTile) {
      const int count = std::min<size_t>(kTile, batch.distinct.size() - first);
      free = AddTile(&batch.distinct[first], count, squared, free);
      tile_starts_.push_back(columns_.size());
    }
  }
  const SparseRow* columns(int64_t tile) const { return columns_.data() + tile_starts_[tile]; }
  int count(int64_t tile) const { return tile_starts_[tile + 1] - tile_starts_[tile]; }

 private:
  // A counting sort that visits only the columns in use.
  Entry* AddTile(const SparseRow* rows, int count, bool squared, Entry* out) {
    int32_t* cursors = cursors_.data();
    int32_t* used = used_.data();
    int used_count = 0;
    for (int i = 0; i < count; ++i) {
      for (const Entry *entry = rows[i].begin, *end = rows[i].end; entry != end; ++entry) {
        const int32_t column = entry->index;
        used[used_count] = column;
        used_count += cursors[column]++ == 0;
      }
    }
    int32_t size = 0;
    for (int c = 0; c < used_count; ++c) {
      const int32_t length = std::exchange(cursors[used[c]], size);
      columns_.push_back({out + size, out + size + length, used[c]});
      size += length;
    }
    for (int i = 0; i < count; ++i) {
      for (const Entry *entry = rows[i].begin, *end = rows[i].end; entry != end; ++entry) {
        out[cursors[entry->index]++] = {i, squared ? entry->value * entry->value : entry->value};
      }
    }
    for (int c = 0; c < used_count; ++c) cursors[used[c]] = 0;
    return out + size;
  }

  std::vector<Entry> entries_;
  std::vector<SparseRow> columns_;
  std::vector<size_t> tile_starts_;
  std::vector<int32_t> cursors_, used_;
};

// Back-propagates through one member at a time. With null cotangents it sums squared gradients:
// those of a dense layer are the product of its squared inputs and squared signals.
class BackwardPass {
 public:
  void Run(const Mlp& mlp, const Selection& batch, const float* saved, const float* cotangents,
           const std::vector<LayerGradient>& gradients) {
    squared_ = cotangents == nullptr;
    const int64_t rows = batch.slot_of_row.size(), slots = batch.distinct.size();
    input_columns_.Assign(batch, mlp.layers.front().inputs, squared_);
    int widest = 0;
    for (const Layer& layer : mlp.layers) widest = std::max(widest, layer.outputs);
    tile_size_ = int64_t{kTile} * widest;
    tiles_ = tile_memory_.Reserve(4 * tile_size_);
    zeros_ = zero_memory_.Zeros(widest);

    for (int64_t member = 0; member < mlp.members; ++member) {
      StartMember(mlp, member, gradients);
      const float* seeds = SumCotangents(
          batch, squared_ ? nullptr : cotangents + member * rows * mlp.outputs(), mlp.outputs());
      const float* activations = saved + mlp.saved_size(rows) / mlp.members * member;
      for (int64_t first = 0; first < slots; first += kTile) {
        RunTile(mlp, first, std::min<int64_t>(kTile, slots - first), seeds + first * mlp.outputs(),
                activations + (first + kTile) * mlp.hidden_units());
      }
      for (size_t l = 1; l < mlp.layers.size(); ++l) {
        const int64_t inputs = mlp.layers[l].inputs, outputs = mlp.layers[l].outputs;
        Transpose(layers_[l].weight_sums, outputs, inputs,
                  gradients[l].weights + member * inputs * outputs);
      }
    }
  }

 private:
  // Layers after the first hold weights and sums transposed. Both of their products can then skip
  // the zeros of the signals: inactive units, and whole samples that a clipped loss ignores.
  struct LayerWork {
    Scratch weight_memory, sum_memory;
    const float* weights;
    float* weight_sums;
    float* bias_sums;
  };

  void StartMember(const Mlp& mlp, int64_t member, const std::vector<LayerGradient>& gradients) {
    layers_.resize(mlp.layers.size());
    for (size_t l = 0; l < layers_.size(); ++l) {
      const Layer layer = OfMember(mlp.layers[l], member);
      const int64_t size = int64_t{layer.inputs} * layer.outputs;
      LayerWork& work = layers_[l];
      work.bias_sums = gradients[l].biases + member * layer.outputs;
      work.weight_sums = l ? work.sum_memory.Reserve(size) : gradients[l].weights + member * size;
      std::fill_n(work.bias_sums, layer.outputs, 0.0f);
      std::fill_n(work.weight_sums, size, 0.0f);
      if (l)
        work.weights = work.weight_memory.Transposed(layer.weights, layer.inputs, layer.outputs);
    }
  }

  // Equal rows have equal Jacobians, so their cotangents add up.
  const float* SumCotangents(const Selection& batch, const float* cotangents, int64_t width) {
    const int64_t rows = batch.slot_of_row.size(), slots = batch.distinct.size();
    float* seeds = seed_memory_.Zeros(slots * width);
    if (squared_) {
      std::fill_n(seeds, slots * width, 1.0f);
      repeats_.assign(slots, 0.0f);
      for (const int32_t slot : batch.slot_of_row) repeats_[slot] += 1.0f;
      return seeds;
    }
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        seeds[batch.slot_of_row[row] * width + column] += cotangents[row * width + column];
      }
    }
    return seeds;
  }

  // `activations` points just past the tile's last hidden layer.
  void RunTile(const Mlp& mlp, int64_t first, int count, const float* signals,
               const float* activations) {
    const TileOps& ops = BestTileOps();
    for (size_t l = mlp.layers.size() - 1;; --l) {
      const int inputs = mlp.layers[l].inputs, outputs = mlp.layers[l].outputs;
      const float* terms = Terms(signals, first, count, outputs);
      const LayerWork& work = layers_[l];
      AddToBiases(terms, count, outputs, work.bias_sums);
      if (l == 0) {
        ops.sparse_product(input_columns_.columns(first / kTile),
                           input_columns_.count(first / kTile), {terms, outputs}, outputs,
                           {work.weight_sums, outputs}, {work.weight_sums, outputs});
        return;
      }
      activations -= int64_t{kTile} * inputs;
      const float* factors = activations;
      if (squared_) {
        ops.square_rows(activations, count, inputs, nullptr, tiles_ + 3 * tile_size_);
        factors = tiles_ + 3 * tile_size_;
      }
      const auto add_to_weights = [&](int first_output, int block, uint64_t* masks) {
        TransposeBits(masks);
        float* sums = work.weight_sums + int64_t{first_output} * inputs;
        ops.masked_product({terms + first_output, 1, outputs, masks}, block, {factors, inputs},
                           inputs, {sums, inputs}, {sums, inputs});
      };
      float* earlier = tiles_ + l % 2 * tile_size_;
      MultiplyNonZeros(signals, count, outputs, work.weights, inputs, {zeros_, 0}, earlier,
                       add_to_weights);
      ops.apply_derivative(mlp.activation, activations, earlier, int64_t{count} * inputs);
      signals = earlier;
    }
  }

  // What a layer's sums are made of: its signals, or their squares times each row's repeats.
  const float* Terms(const float* signals, int64_t first, int count, int width) {
    if (!squared_) return signals;
    float* terms = tiles_ + 2 * tile_size_;
    if (width % kWidthMultiple == 0) {
      BestTileOps().square_rows(signals, count, width, &repeats_[first], terms);
    } else {
      for (int i = 0; i < count * width; ++i) {
        terms[i] = repeats_[first + i / width] * signals[i] * signals[i];
      }
    }
    return terms;
  }

  static void AddToBiases(const float* terms, int count, int width, float* sums) {
    if (width % kWidthMultiple == 0)
      return BestTileOps().add_rows({terms, width}, count, width, sums);
    for (int column = 0; column < width; ++column) {
      float sum = 0.0f;
      for (int i = 0; i < count; ++i) sum += terms[i * width + column];
      sums[column] += sum;
    }
  }

  bool squared_ = false;
  InputColumns input_columns_;
  std::vector<float> repeats_;
  std::vector<LayerWork> layers_;
  Scratch tile_memory_, zero_memory_, seed_memory_;
  float* tiles_ = nullptr;  // Two of signals, one of squared signals, one of squared inputs.
  int64_t tile_size_ = 0;
  const float* zeros_ = nullptr;
};

thread_local BackwardPass pass;  // Keeps its scratch memory between calls.

}  // namespace

void Backward(const Mlp& mlp, const Selection& batch, const float* saved, const float* cotangents,
              const std::vector<LayerGradient>& gradients) {
  pass.Run(mlp, batch, saved, cotangents, gradients);
}

void SumSquaredGradients(const Mlp& mlp, const Selection& batch, const float* saved,
                         const std::vector<LayerGradient>& sums) {
  pass.Run(mlp, batch, saved, nullptr, sums);
}

}  // namespace ecppo
