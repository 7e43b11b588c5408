// Times RLtools' PPO on its own Pendulum, for benchmark.py, which sets the sizes as macros.
// Takes the updates to warm up with and to time. Prints the seconds and the last rollout's return.

// RLtools needs its headers in this order. Without nn/operations_cpu_mux.h it never calls MKL.
// clang-format off
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/mlp_unconditional_stddev/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/config.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
// clang-format on

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace {

namespace rlt = rl_tools;
namespace ppo = rlt::rl::algorithms::ppo;
using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Floats = rlt::numeric_types::Policy<float>;
using Pendulum =
    rlt::rl::environments::Pendulum<rlt::rl::environments::pendulum::Specification<float, Index>>;

// The networks are 64-64 with ReLU by default.
struct Settings : ppo::loop::core::DefaultParameters<Floats, Index, Pendulum> {
  static constexpr Index N_ENVIRONMENTS = NUM_ENVS, ON_POLICY_RUNNER_STEPS_PER_ENV = ROLLOUT_STEPS;
  static constexpr Index DATASET_SIZE = NUM_ENVS * ROLLOUT_STEPS;
  static constexpr Index BATCH_SIZE = DATASET_SIZE / MINIBATCHES, EPISODE_STEP_LIMIT = 200;
  struct PPO_PARAMETERS : ppo::DefaultParameters<Floats, Index, BATCH_SIZE> {
    static constexpr Index N_EPOCHS = EPOCHS;
    static constexpr float GAMMA = 0.9f;
  };
};
using Loop =
    ppo::loop::core::Config<Floats, Index, Device::SPEC::RANDOM::ENGINE<>, Pendulum, Settings>;

}  // namespace

int main(int, char** arguments) {
  Device device;
  const auto state = std::make_unique<Loop::State<Loop>>();
  rlt::malloc(device, *state);
  rlt::init(device, *state, 0);
  const auto train = [&](const char* updates) {
    for (int left = std::atoi(updates); left > 0; --left) rlt::step(device, *state);
    return std::chrono::steady_clock::now();
  };
  const auto started = train(arguments[1]);
  const std::chrono::duration<double> seconds = train(arguments[2]) - started;
  double rewards = 0;
  for (Index row = 0; row < Settings::DATASET_SIZE; ++row) {
    rewards += rlt::get(state->on_policy_runner_dataset.rewards, row, 0);
  }
  std::printf("%f %f\n", seconds.count(), rewards / Settings::DATASET_SIZE * 200);
}
