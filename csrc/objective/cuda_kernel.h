// The objective as a CUDA kernel: one block per minibatch.
//
// The tests compile this same file for host threads (tests/kernels/cuda_on_host.h), so it may use
// only threadIdx, blockIdx, __shared__ and __syncthreads.
#pragma once

#include <cstdint>

#include "objective/arithmetic.h"

namespace ecppo::objective {

// The most that CUDA allows. A block waits on its loads, so more threads are quicker.
constexpr int kBlockSize = 1024;
static_assert((kBlockSize & (kBlockSize - 1)) == 0, "the reduction halves the block");

// The tree has a fixed shape and no atomics, so the sum is the same on every run.
template <class T>
__device__ T SumOverBlock(T own) {
  __shared__ T partial_sums[kBlockSize];
  const int thread = threadIdx.x;
  partial_sums[thread] = own;
  __syncthreads();
  for (int half = kBlockSize / 2; half > 0; half /= 2) {
    if (thread < half) partial_sums[thread] = partial_sums[thread] + partial_sums[thread + half];
    __syncthreads();
  }
  const T sum = partial_sums[0];
  __syncthreads();  // The next call overwrites partial_sums.
  return sum;
}

struct ThreadBlock {
  __device__ bool IsLeader() const { return threadIdx.x == 0; }

  // Neighbouring threads take neighbouring positions, so loads and stores coalesce.
  template <class Term>
  __device__ auto Sum(int64_t count, const Term& term) const {
    decltype(term(At<float>{})) own = {};
    for (int64_t i = threadIdx.x; i < count; i += kBlockSize) own = own + term(At<float>{i});
    return SumOverBlock(own);
  }
};

// Launch with `minibatches.count` blocks of kBlockSize threads.
static __global__ void __launch_bounds__(kBlockSize) ObjectiveKernel(Minibatches minibatches) {
  ThreadBlock team;
  EvaluateMinibatch(team, minibatches, blockIdx.x);
}

}  // namespace ecppo::objective
