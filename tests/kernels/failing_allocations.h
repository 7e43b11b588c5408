// Replaces the allocator with one that can be told to run out, on whichever thread asks.
#pragma once

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <new>

// While this lives, only so many more allocations succeed.
class AllocationLimit {
 public:
  static constexpr long kNone = LONG_MAX;
  explicit AllocationLimit(long count) : count_(count) {
    if (count_ != kNone) left_ = count_;
  }
  ~AllocationLimit() {
    if (count_ != kNone) left_ = kNone;
  }

  static void* Allocate(size_t size, size_t alignment) {
    void* memory;
    if (left_.fetch_sub(1, std::memory_order_relaxed) <= 0) throw std::bad_alloc();
    if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), size)) throw std::bad_alloc();
    return memory;
  }

 private:
  static inline std::atomic<long> left_{kNone};
  long count_;
};

void* operator new(size_t size) { return AllocationLimit::Allocate(size, alignof(max_align_t)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return AllocationLimit::Allocate(size, static_cast<size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { std::free(memory); }
