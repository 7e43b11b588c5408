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

// sums += leftᵀ · right, for `left` [count, height] and `right` [count, width].
void AddOuterProducts(const float* left, int count, int height, const float* right, int width,
                      float* sums) {
  const TileOps& ops = BestTileOps();
  for (int first = 0; first < height; first += kTile) {
    const int block = std::min(kTile, height - first);
    uint64_t masks[kTile] = {};
    if (height % kWidthMultiple == 0) {
      ops.find_non_zeros({left + first, height}, count, block, masks);
      TransposeBits(masks);
    } else {
      std::fill_n(masks, block, LowBits(count));
    }
    float* out = sums + int64_t{first} * width;
    ops.masked_product({left + first, 1, height, masks}, block, {right, width}, width, {out, width},
                       {out, width});
  }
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
      if (mlp.layers.size() > 1) {
        const Layer& last = mlp.layers.back();
        const float* sums = transposed_.back().Transposed(last_sums_, last.outputs, last.inputs);
        std::copy_n(sums, int64_t{last.inputs} * last.outputs, sums_.back().weights);
      }
    }
  }

 private:
  void StartMember(const Mlp& mlp, int64_t member, const std::vector<LayerGradient>& gradients) {
    const size_t layers = mlp.layers.size();
    transposed_.resize(layers);
    transposed_weights_.resize(layers);
    sums_.resize(layers);
    for (size_t l = 0; l < layers; ++l) {
      const Layer layer = OfMember(mlp.layers[l], member);
      const int64_t size = int64_t{layer.inputs} * layer.outputs;
      sums_[l] = {gradients[l].weights + member * size,
                  gradients[l].biases + member * layer.outputs};
      std::fill_n(sums_[l].weights, size, 0.0f);
      std::fill_n(sums_[l].biases, layer.outputs, 0.0f);
      if (l == 0) continue;
      transposed_weights_[l] =
          transposed_[l].Transposed(layer.weights, layer.inputs, layer.outputs);
      if (l + 1 == layers) last_sums_ = last_sums_memory_.Zeros(size);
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
      AddToBiases(terms, count, outputs, sums_[l].biases);
      if (l == 0) {
        ops.sparse_product(input_columns_.columns(first / kTile),
                           input_columns_.count(first / kTile), {terms, outputs}, outputs,
                           {sums_[0].weights, outputs}, {sums_[0].weights, outputs});
        return;
      }
      activations -= int64_t{kTile} * inputs;
      const float* factors = activations;
      if (squared_) {
        ops.square_rows(activations, count, inputs, nullptr, tiles_ + 3 * tile_size_);
        factors = tiles_ + 3 * tile_size_;
      }
      if (l + 1 == mlp.layers.size()) {  // Too narrow to fill a vector, so summed transposed.
        AddOuterProducts(terms, count, outputs, factors, inputs, last_sums_);
      } else {
        AddOuterProducts(factors, count, inputs, terms, outputs, sums_[l].weights);
      }
      float* earlier = tiles_ + l % 2 * tile_size_;
      MultiplyNonZeros(signals, count, outputs, transposed_weights_[l], inputs, {zeros_, 0},
                       earlier);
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
  std::vector<Scratch> transposed_;
  std::vector<const float*> transposed_weights_;
  std::vector<LayerGradient> sums_;
  Scratch tile_memory_, zero_memory_, seed_memory_, last_sums_memory_;
  float* tiles_ = nullptr;  // Two of signals, one of squared signals, one of squared inputs.
  int64_t tile_size_ = 0;
  const float* zeros_ = nullptr;
  float* last_sums_ = nullptr;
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
