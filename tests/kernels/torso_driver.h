// Random torsos for network_driver.cc, and a loop in double precision to compare them with.
#pragma once

#include <memory>
#include <numeric>

#include "driver_case.h"
#include "torso/torso.h"

// Seeds in turn have an encoder, a memory, and both.
inline torso::Problem DrawTorso(Case& c, unsigned seed) {
  torso::Problem problem = {};
  const bool is_noise = seed % 30 == 5;  // Enough of it to end the search for equal patches.
  const int steps = is_noise ? 30 : c.UpTo(seed % 4 ? 7 : 40), copies = is_noise ? 9 : c.UpTo(9);
  const int others = seed % 3 == 1 ? c.UpTo(40) : c.UpTo(3) - 1;
  const int rows = problem.rows = steps * copies;
  problem.others = {c.Draw(rows * others, 1, seed % 2 ? 100 : 20), others};
  const auto add = [&](int inputs, int outputs, bool biased, bool normalised) {
    const auto row = [&](bool wanted) { return wanted ? c.Draw(outputs, 1) : nullptr; };
    float* weights = c.Draw(inputs * outputs, inputs > 30 ? 0.25f : 1);
    problem.layers.push_back(
        {weights, row(biased), inputs, outputs, outputs, row(normalised), row(normalised)});
  };
  if (seed % 3 != 1) {
    problem.windows.resize(c.UpTo(2));
    for (auto& [size, stride] : problem.windows) stride = c.UpTo(2), size = stride * c.UpTo(3);
    int height = is_noise ? 3 : c.UpTo(3), width = is_noise ? 3 : c.UpTo(3), channels = c.UpTo(3);
    const int places = height * width;
    for (auto w = problem.windows.rbegin(); w != problem.windows.rend(); ++w) {
      for (int* side : {&height, &width})
        *side = (*side - 1) * w->stride + w->size - 1 + c.UpTo(w->stride);
    }
    const int size = rows * height * width * channels;
    float* pixels = c.Draw(size, 1, seed % 5 < 2 ? 100 : 3);
    problem.images = {pixels, seed % 2 == 0, rows, height, width, channels};
    if (problem.images.are_bytes) {
      auto& bytes = c.bytes.emplace_back(size);
      for (int n = 0; n < size; ++n) bytes[n] = std::abs(pixels[n]) * 255;
      problem.images.data = bytes.data();
    }
    for (const torso::Window& window : problem.windows) {
      add(window.size * window.size * channels, kWidthMultiple * c.UpTo(2), true, seed % 7 < 3);
      channels = problem.layers.back().outputs;
    }
    add(places * channels, kWidthMultiple * c.UpTo(6), true, seed % 7 < 3);
  }
  if (seed % 3 != 0) {
    const int size = kWidthMultiple * c.UpTo(2);
    add(problem.encoded_size() + others, 3 * size, true, false);
    add(size, 3 * size, false, false);
    auto& ends = c.bytes.emplace_back(rows);
    for (uint8_t& end : ends) end = c.UpTo(6) == 1;
    problem.episodes = {steps, copies, c.Draw(copies * size, 1),
                        reinterpret_cast<const bool*>(ends.data())};
  }
  return problem;
}

// Arrays in the shape of `layers`.
inline Layers DrawLike(Case& c, Layers layers, float scale) {
  for (Layer& layer : layers) {
    layer.weights = c.Draw(layer.weight_count(), scale);
    for (float** row : {&layer.biases, &layer.gains, &layer.shifts}) {
      if (*row) *row = c.Draw(layer.outputs, scale);
    }
  }
  return layers;
}

// The computed features, at the parameters plus `step` times `direction`.
struct TorsoOracle {
  Doubles Apply(size_t l, const Doubles& inputs, bool rectified) const {
    const auto own = problem.layers[l].arrays(), moved = direction[l].arrays();
    const auto at = [&](int array, int n) {
      return own[array].size ? own[array].data[n] + step * moved[array].data[n] : 0.0;
    };
    const int width = problem.layers[l].outputs;
    Doubles out(width);
    double mean = 0, variance = 0;
    for (int j = 0; j < width; ++j) {
      out[j] = at(1, j);
      for (size_t k = 0; k < inputs.size(); ++k) out[j] += inputs[k] * at(0, k * width + j);
      mean += out[j] / width;
    }
    for (const double x : out) variance += (x - mean) * (x - mean) / width;
    for (int j = 0; j < width && rectified; ++j) {
      if (own[2].size) out[j] = (out[j] - mean) / std::sqrt(variance + 1e-6) * at(2, j) + at(3, j);
      out[j] = std::max(out[j], 0.0);
    }
    return out;
  }

  Doubles Encode(int row) const {
    auto [data, are_bytes, count, height, width, channels] = problem.images;
    Doubles image(height * width * channels);
    for (size_t n = 0, at = row * image.size(); n < image.size(); ++n, ++at) {
      image[n] = are_bytes ? static_cast<const uint8_t*>(data)[at] / 255.0
                           : static_cast<const float*>(data)[at];
    }
    for (size_t l = 0; l < problem.windows.size(); ++l) {
      const auto [size, stride] = problem.windows[l];
      Doubles next;
      for (int y = 0; y + size <= height; y += stride) {
        for (int x = 0; x + size <= width; x += stride) {
          Doubles patch;
          for (int i = 0; i < size; ++i) {
            const auto first = image.begin() + ((y + i) * width + x) * channels;
            patch.insert(patch.end(), first, first + size * channels);
          }
          for (const double value : Apply(l, patch, true)) next.push_back(value);
        }
      }
      image = next, channels = problem.layers[l].outputs;
      height = (height - size) / stride + 1, width = (width - size) / stride + 1;
    }
    return Apply(problem.windows.size(), image, true);
  }

  std::vector<Doubles> Rows() const {
    std::vector<Doubles> rows(problem.rows);
    const int size = problem.memory_size(), copies = problem.episodes.copies;
    Doubles memories(problem.episodes.memories, problem.episodes.memories + copies * size);
    for (int row = 0; row < problem.rows; ++row) {
      if (problem.has_encoder()) rows[row] = Encode(row);
      if (!problem.has_memory()) continue;
      Doubles inputs = rows[row];
      inputs.insert(inputs.end(), problem.others.From(row).data, problem.others.From(row + 1).data);
      double* memory = &memories[row % copies * size];
      const Doubles drive = Apply(problem.layers.size() - 2, inputs, false);
      const Doubles echo = Apply(problem.layers.size() - 1, {memory, memory + size}, false);
      const auto gate = [&](int j) { return 1 / (1 + std::exp(-drive[j] - echo[j])); };
      for (int j = 0; j < size; ++j) {
        const double fresh = std::tanh(drive[2 * size + j] + gate(size + j) * echo[2 * size + j]);
        rows[row].push_back(gate(j) * memory[j] + (1 - gate(j)) * fresh);
        memory[j] = problem.episodes.ends[row] ? 0 : rows[row].back();
      }
    }
    return rows;
  }

  const torso::Problem& problem;
  const Layers& direction;
  double step;
};

// The features, and each layer's gradient along a random direction.
inline void CheckTorso(unsigned seed) {
  Case c(seed);
  const torso::Problem problem = DrawTorso(c, seed);
  std::vector<int32_t> rows(problem.rows), copies(problem.episodes.copies);
  std::iota(rows.rbegin(), rows.rend(), 0);
  std::iota(copies.rbegin(), copies.rend(), 0);
  torso::Torso torso;
  torso::Batch batch;
  Selection features;
  ThreadPool pool(2);
  torso.Start(problem);
  torso.Select(rows, copies, batch, features);
  torso.Forward(pool, batch, features);

  CHECK(seed % 30 != 5 || batch.patches.places.empty());

  const Layers sums = DrawLike(c, problem.layers, 0), still = DrawLike(c, problem.layers, 0);
  const std::vector<Doubles> wanted = TorsoOracle{problem, still, 0}.Rows();
  const int width = wanted[0].size();
  const float* given = c.Draw(problem.rows * width, 1);
  const Out cotangents = torso.StartCotangents();
  for (int i = 0; i < problem.rows; ++i) {
    const int slot = features.slot_of_row[i];
    const double* own = wanted[rows[i]].data();
    for (const Computed& part : features.computed) {
      CHECK(Close(part.values.From(slot).data, own, part.width, 1));
      own += part.width;
    }
    for (int k = 0; k < width; ++k) cotangents.From(slot).data[k] += given[rows[i] * width + k];
  }
  torso.Backward(pool, sums);

  for (size_t l = 0; l < sums.size(); ++l) {
    Layers direction = still;
    direction[l] = DrawLike(c, {sums[l]}, 1)[0];
    double got = 0, squares = 0, slope = 0;
    for (int array = 0; array < 4; ++array) {
      const Array gradient = sums[l].arrays()[array], along = direction[l].arrays()[array];
      for (int64_t n = 0; n < gradient.size; ++n) {
        got += double{gradient.data[n]} * along.data[n], squares += std::pow(gradient.data[n], 2);
      }
    }
    const std::vector<Doubles> moved = TorsoOracle{problem, direction, 1e-9}.Rows();
    for (int n = 0; n < problem.rows * width; ++n) {
      slope += given[n] * (moved[n / width][n % width] - wanted[n / width][n % width]) / 1e-9;
    }
    CHECK(squares > 0 && std::abs(got - slope) < 1e-4 * std::sqrt(squares));
  }
}
