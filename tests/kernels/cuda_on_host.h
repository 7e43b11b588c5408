// Just enough of CUDA to run a kernel's source on host threads, one per CUDA thread.
#pragma once

#include <pthread.h>

#include <thread>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static  // Sound because blocks run one after another.
#define __syncthreads() cuda_on_host::SyncThreads(__LINE__)

struct Index {
  unsigned x;
};
inline thread_local Index threadIdx, blockIdx;

namespace cuda_on_host {

// The barrier on this source line is left out, to show that its absence would be noticed.
inline int removed_barrier_line = 0;

// Two, used in turn. With one, a thread that is slow to wake would seem to ThreadSanitizer to have
// also synchronised with threads already waiting at the next barrier, which hides races.
inline pthread_barrier_t barriers[2];
inline thread_local unsigned barriers_passed = 0;

inline void SyncThreads(int line) {
  if (line != removed_barrier_line) pthread_barrier_wait(&barriers[barriers_passed++ % 2]);
}

template <class Argument>
void Launch(void (*kernel)(Argument), unsigned blocks, unsigned block_size, Argument argument) {
  for (auto& barrier : barriers) pthread_barrier_init(&barrier, nullptr, block_size);
  for (unsigned block = 0; block < blocks; ++block) {
    std::vector<std::thread> threads;
    for (unsigned thread = 0; thread < block_size; ++thread) {
      threads.emplace_back([=] {
        blockIdx.x = block;
        threadIdx.x = thread;
        kernel(argument);
      });
    }
    for (auto& thread : threads) thread.join();
  }
  for (auto& barrier : barriers) pthread_barrier_destroy(&barrier);
}

}  // namespace cuda_on_host
