// Times RLtools' SAC on its own Pendulum, for benchmark_replay.py.
// Takes the steps to warm up with and to time. Prints the seconds.

// RLtools needs its headers in this order. Without nn/operations_cpu_mux.h it never calls MKL.
// clang-format off
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/nn/layers/sample_and_squash/operations_generic.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn/optimizers/adam/operations_generic.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/sac/loop/core/config.h>
#include <rl_tools/rl/algorithms/sac/loop/core/operations_generic.h>
// clang-format on

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace {

namespace rlt = rl_tools;
namespace sac = rlt::rl::algorithms::sac;
using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Floats = rlt::numeric_types::Policy<float>;
using Pendulum =
    rlt::rl::environments::Pendulum<rlt::rl::environments::pendulum::Specification<float, Index>>;

// The networks are 64-64 with ReLU by default. The actor learns in every second step, as ours does.
struct Settings : sac::loop::core::DefaultParameters<Floats, Index, Pendulum> {
  struct SAC_PARAMETERS : sac::DefaultParameters<Floats, Index, 1> {
    static constexpr Index ACTOR_BATCH_SIZE = MINIBATCH_SIZE, CRITIC_BATCH_SIZE = MINIBATCH_SIZE;
    static constexpr Index ACTOR_TRAINING_INTERVAL = 2;
  };
};
using Loop =
    sac::loop::core::Config<Floats, Index, Device::SPEC::RANDOM::ENGINE<>, Pendulum, Settings>;

}  // namespace

int main(int, char** arguments) {
  Device device;
  const auto state = std::make_unique<Loop::State<Loop>>();
  rlt::malloc(device, *state);
  rlt::init(device, *state, 0);
  const auto train = [&](const char* steps) {
    for (int left = std::atoi(steps); left > 0; --left) {
      if (rlt::step(device, *state)) std::exit(1);  // Past its limit, a step does nothing.
    }
    return std::chrono::steady_clock::now();
  };
  const auto started = train(arguments[1]);
  std::printf("%f\n", std::chrono::duration<double>(train(arguments[2]) - started).count());
}
