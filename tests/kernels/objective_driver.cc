// Runs a kernel of the objective outside XLA, where sanitizers can watch it.
//
//   objective_driver cpu|wide|cuda COUNT SAMPLES HEADS DRAWS REMOVED_BARRIER_LINE < in > out
//
// The streams hold the buffers of `Minibatches` as raw floats. DRAWS = 0 reuses the advantages.
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "cuda_on_host.h"
#include "objective/cpu_kernel.h"
#include "objective/cuda_kernel.h"

// Each buffer is its own allocation of the exact size, so that any overrun is caught.
static std::vector<float> Read(size_t size) {
  std::vector<float> buffer(size);
  if (size > 0 && std::fread(buffer.data(), sizeof(float), size, stdin) != size) std::exit(2);
  return buffer;
}

int main(int argc, char** argv) {
  using namespace ecppo::objective;
  if (argc != 7) return 2;
  const int64_t count = std::atol(argv[2]), samples = std::atol(argv[3]);
  const int64_t heads = std::atol(argv[4]), draw_count = std::atol(argv[5]);
  cuda_on_host::removed_barrier_line = std::atoi(argv[6]);

  const int64_t size = count * samples;
  const auto log_prob = Read(size), old_log_prob = Read(size), advantages = Read(heads * size),
             draws = Read(draw_count * size), coefficients = Read(count * kCoefficientCount);
  std::vector<float> statistics(count * kStatisticCount, NAN), gradient(size, NAN),
      uncertainty(size, NAN);
  const Minibatches minibatches{count,
                                samples,
                                heads,
                                draw_count ? draw_count : heads,
                                log_prob.data(),
                                old_log_prob.data(),
                                advantages.data(),
                                draw_count ? draws.data() : advantages.data(),
                                coefficients.data(),
                                statistics.data(),
                                gradient.data(),
                                uncertainty.data()};
  if (std::string_view(argv[1]) == "cuda") {
    cuda_on_host::Launch(ObjectiveKernel, count, kBlockSize, minibatches);
  } else if (std::string_view(argv[1]) == "wide") {
    RunOnCpu<float __attribute__((vector_size(32)))>(minibatches);
  } else {
    RunOnCpu(minibatches);
  }
  for (const auto* output : {&statistics, &gradient, &uncertainty}) {
    std::fwrite(output->data(), sizeof(float), output->size(), stdout);
  }
}
