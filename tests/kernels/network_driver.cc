// Runs the network and update kernels on random odd shapes, in buffers of exactly the stated sizes,
// for the sanitizers to watch. It needs neither XLA nor Python, so it also runs under an emulator.
//
// Exits with 1 if a pass differs from a loop in double precision, or if helper threads or an
// earlier exception change a bit of an update. Prints the instruction set, and then a few numbers
// about each update.
#include <memory>
#include <thread>

#include "acting/acting.h"
#include "driver_case.h"
#include "failing_allocations.h"
#include "network/background.h"
#include "network/mlp.h"
#include "network/thread_pool.h"
#include "random/argsort.h"
#include "random/orthogonal.h"
#include "random/threefry.h"
#include "replay_driver.h"
#include "torso_driver.h"
#include "update/update.h"

// One member's outputs and sums, one row at a time.
struct Oracle {
  Oracle(const Mlp& mlp, int member) : activation(mlp.activation) {
    for (const Layer& layer : mlp.layers) {
      layers.push_back(layer.OfMember(member));
      sums.emplace_back(layer.weight_count() + 3 * layer.outputs);
    }
  }

  // Also notes whether a unit is so near its kink that rounding decides its slope.
  void Forward(const float* row) {
    values.assign(1, Doubles(row, row + layers[0].inputs));
    at_kink = false;
    standard.clear(), scales.clear();
    for (const Layer& layer : layers) {
      Doubles out(layer.biases, layer.biases + layer.outputs);
      for (int k = 0; k < layer.inputs; ++k) {
        const double x = values.back()[k];
        for (int j = 0; j < layer.outputs; ++j) out[j] += x * layer.weights[k * layer.outputs + j];
      }
      out.resize(layer.units);
      if (layer.gains) Normalise(layer, out);
      for (double& x : out) {
        if (&layer == &layers.back()) break;
        at_kink |= std::abs(x) < 1e-5;
        x = activation == Activation::kTanh ? std::tanh(x) : x * Slope(x);
      }
      out.resize(layer.outputs);
      values.push_back(out);
    }
  }

  void Normalise(const Layer& layer, Doubles& out) {
    const double mean = std::accumulate(out.begin(), out.end(), 0.0) / out.size();
    double variance = 0;
    for (double& x : out) x -= mean, variance += x * x / out.size();
    scales.push_back(1 / std::sqrt(variance + 1e-6));
    for (double& x : out) x *= scales.back();
    standard.push_back(out);
    for (int j = 0; j < layer.units; ++j) out[j] = out[j] * layer.gains[j] + layer.shifts[j];
  }

  // By the whole Jacobian.
  Doubles ThroughNorm(size_t l, const Doubles& signals, bool squared) {
    const Layer& layer = layers[l];
    const Doubles& x = standard[l];
    Doubles earlier(layer.outputs);
    for (int j = 0; j < layer.units; ++j) {
      double* own = &sums[l][layer.weight_count() + layer.outputs + j];
      own[0] += std::pow(signals[j] * x[j], 1 + squared);
      own[layer.outputs] += std::pow(signals[j], 1 + squared);
      for (int k = 0; k < layer.units; ++k) {
        const double slope = scales[l] * ((j == k) - (1 + x[j] * x[k]) / layer.units);
        earlier[k] += signals[j] * layer.gains[j] * slope;
      }
    }
    return earlier;
  }

  double Slope(double y) const {
    if (activation == Activation::kTanh) return 1 - y * y;
    return y > 0 ? 1 : activation == Activation::kRelu ? 0 : 0.01;
  }

  void Backward(Doubles signals, bool squared) {
    for (size_t l = layers.size(); l-- > 0;) {
      const Layer& layer = layers[l];
      if (layer.gains) signals = ThroughNorm(l, signals, squared);
      signals.resize(layer.outputs);
      Doubles earlier(layer.inputs);
      for (int k = 0; k <= layer.inputs; ++k) {
        const double x = k < layer.inputs ? values[l][k] : 1, slope = Slope(x);
        for (int j = 0; j < layer.outputs; ++j) {
          const double gradient = x * signals[j];
          sums[l][k * layer.outputs + j] += squared ? gradient * gradient : gradient;
          if (k == layer.inputs) continue;
          earlier[k] += slope * signals[j] * layer.weights[k * layer.outputs + j];
        }
      }
      signals = earlier;
    }
  }

  Activation activation;
  std::vector<Layer> layers;
  std::vector<Doubles> values, sums, standard;
  Doubles scales;
  bool at_kink;
};

void CheckPasses(unsigned seed) {
  Case c(seed);
  const int members = c.UpTo(2), width = c.UpTo(seed % 5 ? 3 : 70), last = members - 1;
  // Large biases give all rows much the same active units.
  const Mlp mlp = c.DrawMlp(members, width, 1, seed % 4 == 3 ? 8 : 0.5f);
  const Mlp sums = c.DrawMlp(members, width, 1);
  Oracle oracle(mlp, last);
  std::vector<int32_t> rows;
  for (const int32_t row : c.DrawRows(c.UpTo(400))) {
    oracle.Forward(c.inputs + row * c.widths[0]);
    if (!oracle.at_kink) rows.push_back(row);
  }
  const int count = rows.size();
  Selection batch;
  Background background;
  background.Find(c.Store());
  CHECK(count > 0 && batch.Assign(c.Store(), rows.data(), count, &background));
  CHECK(batch.has_common() == c.has_background);
  Floats outputs(members * count * width), unsaved = outputs, saved(SavedSize(mlp, count));
  Forward(mlp, batch, unsaved.data(), nullptr);
  Forward(mlp, batch, outputs.data(), saved.data());
  CHECK(outputs == unsaved);

  const bool squared = seed % 7 < 2;
  const float* cotangents = c.Draw(outputs.size(), 1, seed % 5 < 3 ? 100 : 30);
  Backward(mlp, batch, saved.data(), squared ? nullptr : cotangents, sums);
  for (int i = 0; i < count; ++i) {
    const int at = (last * count + i) * width;
    oracle.Forward(c.inputs + rows[i] * c.widths[0]);
    CHECK(Close(&outputs[at], oracle.values.back().data(), width, 1));
    const Doubles seeds(cotangents + at, cotangents + at + width);
    oracle.Backward(squared ? Doubles(width, 1) : seeds, squared);
  }
  for (size_t l = 0; l < sums.layers.size(); ++l) {
    const double* wanted = oracle.sums[l].data();
    for (const Array& got : sums.layers[l].OfMember(last).arrays()) {
      CHECK(Close(got.data, wanted, got.size));
      wanted += got.size;
    }
  }
}

// Ten walls are common to all rows. A reading that is never zero, and twice a glitch, is not.
void CheckBackgroundHoldsNoOutlier(unsigned seed) {
  constexpr int kRows = 40, kFeatures = 32, kWalls = 10;
  Floats rows(kRows * kFeatures);
  for (int i = 0; i < kRows; ++i) {
    std::fill_n(&rows[i * kFeatures], kWalls, 1.0f);
    rows[i * kFeatures + kWalls] = i < 2 ? 1e6f : i;
    rows[i * kFeatures + kWalls + 1 + i % 2] = i + 1;
  }
  std::vector<int32_t> index(RowStore::kIndexWordsPerRow * kRows + RowStore::kIndexHeaderWords);
  std::vector<Entry> entries(rows.size());
  RowStore store(index.data(), entries.data(), kRows, kFeatures);
  store.Clear();
  CHECK(store.Write(0, kRows, rows.data(), nullptr));
  Background background;
  background.Find(store);
  CHECK(background.common().end - background.common().begin == kWalls);
}

void CheckRandomOps(unsigned seed) {
  Case c(seed);
  const int count = c.UpTo(300), rows = c.UpTo(20), columns = c.UpTo(20);
  std::vector<uint32_t> keys(2 * count), hashes(2 * count * rows);
  std::vector<int32_t> order(count);
  for (uint32_t& key : keys) key = seed % 5 ? c.random() : ~0u - c.random() % 3;
  ArgsortRandomKeys(keys.data(), count, order.data());
  CHECK(
      std::is_sorted(order.begin(), order.end(), [&](int a, int b) { return keys[a] < keys[b]; }));

  keys[0] = keys[1] = 0;
  Threefry(keys.data(), nullptr, count, rows, true, hashes.data());
  CHECK(hashes[0] == 0x6b200159 && hashes[1] == 0x99ba4efe);  // Random123's known answer.

  Floats matrix(rows * columns);
  Orthogonalise(c.Draw(rows * columns, 1), rows, columns, 2, matrix.data());
  const double squares = std::inner_product(matrix.begin(), matrix.end(), matrix.begin(), 0.0);
  CHECK(std::abs(squares - 4 * std::min(rows, columns)) < 1e-4);
}

// The first step moves each parameter by the learning rate, against its gradient's sign.
void CheckAdam(unsigned seed) {
  Case c(seed);
  const int size = c.UpTo(5000);
  const float* gradient = c.Draw(size, 1, 90);
  float* parameters = c.Draw(size, 0);
  int32_t count = 0;
  update::TakeAdamStep({0.5f, 1e-20f, 1, &count},
                       {{gradient, parameters, c.Draw(size, 0), c.Draw(size, 0), size}});
  for (int i = 0; i < size; ++i) {
    CHECK(std::abs(parameters[i] + 0.5f * ((gradient[i] > 0) - (gradient[i] < 0))) < 1e-4);
  }
  CHECK(count == 1);
}

// Moments that start with no weight become the batch's own, and a barred choice is never made.
void CheckActing(unsigned seed) {
  Case c(seed);
  const int count = 1 + c.UpTo(50), width = 1 + c.UpTo(20);
  float *rows = c.Draw(count * width, 4), *standard = c.Draw(count * width, 0);
  const acting::Moments moments = {c.Draw(1, 0), c.Draw(width, 1), c.Draw(width, 0), width};
  moments.Add(rows, count);
  moments.Standardise(rows, count, standard);
  double sum = 0, squares = 0;
  for (int n = width - 1; n < count * width; n += width)
    sum += standard[n], squares += standard[n] * standard[n];
  CHECK(std::abs(sum) < 1e-3 && std::abs(squares - count) < 1e-3 && *moments.weight == count);

  const auto allowed = std::make_unique<bool[]>(count * width);
  for (int i = 0; i < count; ++i) allowed[i * width + i % width] = true;
  std::vector<int32_t> choices(count);
  acting::Perturb(standard, standard, count, c.Draw(width, 0), width, rows);
  for (int n = 0; n < count * width; ++n) CHECK(rows[n] == 2 * standard[n]);
  acting::Bar(allowed.get(), count * width, rows);
  acting::Choose(rows, standard, count, &width, 1, choices.data());
  for (int i = 0; i < count; ++i) CHECK(choices[i] == i % width);
}

// Every array after an update, with the outcome last.
std::deque<Floats> RunUpdate(unsigned seed, long allocations = AllocationLimit::kNone) {
  Case c(seed);
  const bool gaussian = seed % 2, laplace = seed % 4 < 2;
  std::variant<RowStore, update::SharedTorso> observations = c.Store();
  std::vector<int32_t> copies;
  // Enough steps to prepare more minibatches in mid-update, and to use one's memory again.
  const int members = laplace ? 1 : c.UpTo(4), size = c.UpTo(420), steps = 6;
  if (seed / 3 % 2) {
    const torso::Problem shared = DrawTorso(c, seed);
    c.capacity = shared.rows, c.widths[0] = shared.features();
    for (int n = 0; n < steps * shared.episodes.copies; ++n)
      copies.push_back(n % shared.episodes.copies);
    observations =
        update::SharedTorso{shared, DrawLike(c, shared.layers, 0), DrawLike(c, shared.layers, 0),
                            copies.data(), shared.episodes.copies};
  }
  const int count = c.capacity;
  const std::vector<int32_t> groups = {c.UpTo(4), c.UpTo(2)}, choices(2 * count);
  const int outputs = groups[0] + groups[1];
  const auto allowed = std::make_unique<bool[]>(count * outputs);
  for (int i = 0; i < count * outputs; ++i)
    allowed[i] = i % outputs != groups[0] - 1 || groups[0] == 1;
  const auto task = [&](auto loss, int members, int outputs, bool with_log_std) {
    const auto parameters = [&](float scale) {
      const Mlp network = c.DrawMlp(members, outputs, scale);
      return update::Parameters{network, with_log_std ? c.Draw(outputs, scale / 4) : nullptr};
    };
    const float* weights = seed % 3 == 1 ? c.Draw(count, 2, 70) : nullptr;
    return update::Task{loss, weights, parameters(0.5f), parameters(0), parameters(0), {}};
  };
  const auto regression = [&](int members) {
    const update::ValueLoss loss = {c.Draw(count * members, 1), c.Draw(count * members, 1), 0.2f,
                                    0.5f};
    return task(loss, members, 1, false);
  };
  const std::vector<int32_t> orders = c.DrawRows(steps * size);
  int32_t adam_count = 0, curvature_steps[2] = {};
  float* log_probs = c.Draw(count, 1);
  for (int i = 0; i < count; ++i) log_probs[i] -= gaussian ? 1.2f * outputs : 1;
  const update::PolicyLoss policy = {gaussian ? std::vector<int32_t>() : groups,
                                     choices.data(),
                                     c.Draw(count * outputs, 1),
                                     seed % 3 ? allowed.get() : nullptr,
                                     log_probs,
                                     In{c.Draw(count * 2, 1), 2},
                                     In{c.Draw(count * 3, 1), 3},
                                     0.2f,
                                     0.01f,
                                     0.5f,
                                     2,
                                     15,
                                     0.3f};
  update::Problem problem = {observations,
                             orders.data(),
                             steps,
                             size,
                             {task(policy, 1, outputs, gaussian), regression(members)},
                             {0.001f, 0.001f, 0.5f, &adam_count},
                             seed % 5 ? INFINITY : 0};
  if (seed % 7 > 3) {  // A third task, with another depth.
    c.widths.push_back(kWidthMultiple);
    problem.tasks.push_back(regression(1));
  }
  std::vector<int32_t> actions(count);
  if (!laplace && seed % 3 != 1) {  // Q-learning.
    for (int32_t& action : actions) action = c.UpTo(outputs) - 1;
    auto loss = std::get<update::ValueLoss>(problem.tasks[1].loss);
    loss.actions = actions.data();
    problem.tasks.push_back(task(loss, members, outputs, false));
  }
  for (size_t n = 1; laplace && n < problem.tasks.size(); ++n) {
    Mlp sums = problem.tasks[n].parameters.network;
    sums.layers = DrawLike(c, sums.layers, 0);
    problem.tasks[n].curvature = {sums,  c.Draw(1, 0), &curvature_steps[n - 1], 0.1f, 1,
                                  1e-6f, false};
  }
  const auto [metrics, taken] = (AllocationLimit(allocations), update::Run(problem));
  CHECK(taken == (seed % 5 ? steps : 0) && adam_count == taken);
  CHECK(curvature_steps[0] == (laplace ? taken : 0));
  CHECK(curvature_steps[1] == (laplace && metrics.size() > 2 ? taken : 0));
  for (const update::Metrics& means : metrics) {
    c.arrays.push_back({means.loss, means.uncertainty, means.approx_kl, means.entropy});
  }
  return c.arrays;
}

// Both tasks have begun before one throws, so one is the caller's and the other a helper's.
void CheckThrowingTask(unsigned seed) {
  const int throwing = seed % 2;
  std::atomic<int> begun{0};
  bool other_ended = false;
  int caught = -1;
  try {
    ThreadPool(1).Run(2, [&](int task) {
      for (++begun; begun < 2;) std::this_thread::yield();
      if (task == throwing) throw task;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      other_ended = true;
    });
  } catch (int task) {
    caught = task;
  }
  CHECK(caught == throwing && other_ended);
}

// Memory runs out at ever later places. A new thread has kept none from earlier calls.
void CheckUpdateAfterExhaustion(unsigned seed, const std::deque<Floats>& expected) {
  bool fitted = false;
  for (long allocations = 0; !fitted; allocations += 1 + allocations / 4) {
    std::thread([&] {
      try {
        CHECK(RunUpdate(seed, allocations) == expected && allocations > 0);
        fitted = true;
      } catch (const std::bad_alloc&) {
        CHECK(RunUpdate(seed) == expected);
      }
    }).join();
  }
}

// Takes the number of cases, and of those in which memory also runs out.
int main(int, char** arguments) {
  const unsigned cases = std::atoi(arguments[1]);
  std::puts(BestVectorOps().name);
  std::vector<std::deque<Floats>> alone, sac, dqn;
  for (unsigned seed = 0; seed < cases / 3; ++seed) {
    alone.push_back(RunUpdate(seed));
    sac.push_back(RunSacSteps(seed));
    dqn.push_back(RunDqnSteps(seed));
    for (const auto* results : {&alone, &sac, &dqn}) {
      for (const Floats& array : results->back()) {
        double squares = 0;
        for (const double value : array) squares += value * value;
        std::printf("%.9g\n", std::sqrt(squares));
      }
    }
  }
  CheckBackgroundHoldsNoOutlier(0);
  SetHelpers(2);
  for (unsigned seed : {0, 1}) CheckThrowingTask(seed);
  for (int seed = 0; seed < std::atoi(arguments[2]); ++seed) {
    CheckUpdateAfterExhaustion(seed, alone.at(seed));
  }
  const auto run = [&](unsigned first) {
    for (unsigned seed = first; seed < cases; seed += 2) {
      CheckPasses(seed);
      CheckRandomOps(seed);
      CheckAdam(seed);
      CheckTorso(seed);
      CheckActing(seed);
      CHECK(seed >= alone.size() || RunUpdate(seed) == alone[seed]);
      CHECK(seed >= sac.size() || RunSacSteps(seed) == sac[seed]);
      CHECK(seed >= dqn.size() || RunDqnSteps(seed) == dqn[seed]);
    }
  };
  std::thread other(run, 1);  // Seeds train on several threads at once.
  run(0);
  other.join();
}
