// Compiled for AVX2. What it does not inline is an instance for its own vector type, so the linker
// cannot give any of it to the portable path.
#include "objective/cpu_kernel.h"

namespace ecppo::objective {

void RunOnAvx2(const Minibatches& minibatches) {
  using Wide = float __attribute__((vector_size(32)));
  RunOnCpu<Wide>(minibatches);
}

}  // namespace ecppo::objective
