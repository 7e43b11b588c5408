#include "network/mlp.h"
#include "network/tiles.h"

namespace ecppo {

int64_t Mlp::hidden_units() const {
  int64_t units = 0;
  for (size_t l = 1; l < layers.size(); ++l) units += layers[l].inputs;
  return units;
}

// Laid out as [member][tile][layer][row of the tile][unit].
int64_t Mlp::saved_size(int64_t rows) const {
  return members * ((rows + kTile - 1) / kTile * kTile) * hidden_units();
}

void Forward(const Mlp& mlp, const Selection& batch, float* outputs, float* saved) {
  thread_local Scratch unsaved, last_weights, distinct_outputs;
  const TileOps& ops = BestTileOps();
  const int64_t rows = batch.slot_of_row.size(), slots = batch.distinct.size();
  const int width = mlp.outputs();
  const size_t depth = mlp.layers.size() - 1;
  float* results = distinct_outputs.Reserve(slots * width);
  float* temporary = unsaved.Reserve(kTile * mlp.hidden_units());

  for (int member = 0; member < mlp.members; ++member) {
    const Layer input = OfMember(mlp.layers.front(), member);
    const Layer last = OfMember(mlp.layers.back(), member);
    const float* last_transposed =
        depth ? last_weights.Transposed(last.weights, last.inputs, width) : nullptr;
    for (int64_t first = 0; first < slots; first += kTile) {
      const int count = std::min<int64_t>(kTile, slots - first);
      float* result = results + first * width;
      float* hidden =
          !depth  ? result
          : saved ? saved + mlp.saved_size(rows) / mlp.members * member + first * mlp.hidden_units()
                  : temporary;
      ops.sparse_product(&batch.distinct[first], count, {input.weights, input.outputs},
                         input.outputs, {input.biases, 0}, {hidden, input.outputs});
      for (size_t l = 1; l <= depth; ++l) {
        const Layer layer = OfMember(mlp.layers[l], member);
        ops.activate(mlp.activation, hidden, int64_t{count} * layer.inputs);
        if (l == depth) {
          ops.dot_products({hidden, layer.inputs}, count, {last_transposed, layer.inputs}, width,
                           layer.inputs, layer.biases, {result, width});
        } else {
          float* next = hidden + int64_t{kTile} * layer.inputs;
          MultiplyNonZeros(hidden, count, layer.inputs, layer.weights, layer.outputs,
                           {layer.biases, 0}, next, [](auto...) {});
          hidden = next;
        }
      }
    }
    for (int column = 0; column < width; ++column) {
      float* out = outputs + member * rows * width + column;
      for (int64_t row = 0; row < rows; ++row) {
        out[row * width] = results[int64_t{batch.slot_of_row[row]} * width + column];
      }
    }
  }
}

}  // namespace ecppo
